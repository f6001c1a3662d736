# The study of bh.yaml at degrees 8 and 16, with supports 2 and 3
base: bh.yaml
seeds: 5
data:
  teacher: {variables: 6}
arms:
  finder: null
  l1_refit: null  # the same objective as lasso
  specified_refit:  # Khat is larger at support 3, and the softplus about 30 times flatter
    grid: {model.0.weight: [0.7, 2.5, 10, 35, 120]}

sweep:
  m8_M2: {}
  m16_M2: {data.teacher.degree: 16, model.0.degree: 16}
  m8_M3: {data.teacher.support: 3, model.0.support: 3}
  m16_M3: {data.teacher.degree: 16, model.0.degree: 16, data.teacher.support: 3, model.0.support: 3}

criteria:
  - claim: As specified, it has less test error than l2
    all: [{metric: test_mse, arm: specified, below: l2, factor: 1}]
  - claim: As specified, its ratio grows by under a tenth from degree 8 to 16
    all:
      - {metric: test_bh/ratio, arm: specified@m16_M2, below: specified@m8_M2, factor: 1.1}
      - {metric: test_bh/ratio, arm: specified@m16_M3, below: specified@m8_M3, factor: 1.1}
  - claim: As specified, its ratio comes within a fifth of Khat at degree 16
    all:
      - {metric: test_bh/ratio_over_bound, arm: specified@m16_M2, above: 0.8}
      - {metric: test_bh/ratio_over_bound, arm: specified@m16_M3, above: 0.8}
  - claim: Before pruning, the recommended form has less test error than l2 and lp
    all:
      - {metric: test_mse, arm: recommended_unpruned, below: l2, factor: 1}
      - {metric: test_mse, arm: recommended_unpruned, below: lp, factor: 1}
  - claim: Before pruning, it has less test error than Lasso
    all: [{metric: test_mse, arm: recommended_unpruned, below: lasso, factor: 1}]
  - claim: It has less test error than Lasso when both are pruned and refitted
    all: [{metric: test_mse, arm: recommended, below: lasso_refit, factor: 1}]

metrics: [test_mse, bh/fresh_response, bh/sup_lower, test_bh/ratio, test_bh/ratio_over_bound, grad_norm_variance]
