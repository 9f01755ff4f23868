"""The RUAL model, its data, training and evaluation, without Ray, MLflow or Optuna."""
