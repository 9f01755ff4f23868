# The paper's four parameters. The first trial uses its values: 10, 0.2, 0.4 and 1.
# Under Adam, scaling both λ together has almost no effect: only their ratio matters.
parameters:
  loss.lambda_sup: {low: 1, high: 100, log: true}
  loss.lambda_sd: {low: 0.01, high: 10, log: true}
  loss.tau: {low: 0.1, high: 0.9}
  model.alpha_res: {low: 0, high: 2}
