# Model size and training hyperparameters, plus the paper's parameters. λ_sup is fixed, since only
# its ratio to λ_sd matters. To tune fine-tuning too, copy this file and add text.lr.
parameters:
  loss.lambda_sd: {low: 0.01, high: 10, log: true}
  loss.tau: {low: 0.1, high: 0.9}
  model.alpha_res: {low: 0, high: 2}
  model.width: {choices: [48, 72, 128]}
  model.encoder_layers: {low: 0, high: 4}
  model.dropout: {low: 0, high: 0.5}
  model.initial_u: {low: 0.3, high: 0.75}
  train.batch_size: {choices: [16, 32, 64]}
  train.lr: {low: 5.0e-5, high: 2.0e-3, log: true}
  train.pooling_lr: {low: 1.0e-5, high: 1.0e-3, log: true}
  train.warmup: {low: 0, high: 0.3}
