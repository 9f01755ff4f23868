# For --model rual-plus: optimizes both the clean and the corrupted validation score.
objectives: [clean, corrupted]
parameters:
  train.lr: {low: 2.0e-4, high: 3.0e-3, log: true}
  model.dropout: {low: 0, high: 0.5}
  plus.corruption: {low: 0.1, high: 0.4}
  plus.distillation: {low: 0.5, high: 8, log: true}
