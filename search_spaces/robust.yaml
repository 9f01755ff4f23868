# Optimizes both the clean and the corrupted validation score, which gives a Pareto front.
objectives: [clean, corrupted]
parameters:
  loss.lambda_sd: {low: 0.01, high: 10, log: true}
  loss.tau: {low: 0.1, high: 0.9}
  model.alpha_res: {low: 0, high: 2}
  model.dropout: {low: 0, high: 0.5}
  model.initial_u: {low: 0.3, high: 0.75}
