# Keys that every model reads, so that all models can use the same search space.
parameters:
  train.lr: {low: 1.0e-4, high: 5.0e-3, log: true}
  model.dropout: {low: 0, high: 0.5}
