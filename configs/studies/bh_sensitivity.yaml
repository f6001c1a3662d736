# How the specified Bohnenblust-Hille penalty depends on its multiplier q and its R probes
base: bh.yaml
seeds: 5
# The arms that draw no probes undo the sweep, so their runs are made once.
arms:
  none_refit: null
  lp_refit: null
  finder: null
  l1_refit: null
  l2_refit:
    set: {model.0.penalty: {probes: 64, safety: 1}}
  specified_refit:
    grid: {model.0.weight: [1, 3, 10, 30, 100]}
  recommended:
    set: {model.0.penalty: default}

sweep:
  q1_R8: {model.0.penalty.probes: 8}
  q1_R64: {}
  q1_R512: {model.0.penalty.probes: 512}
  q1.5_R64: {model.0.penalty.safety: 1.5}
  q2_R64: {model.0.penalty.safety: 2}

criteria:
  - claim: As specified, it has less test error than l2
    all: [{metric: test_mse, arm: specified, below: l2, factor: 1}]
  - claim: 512 probes give less test error than 8
    all: [{metric: test_mse, arm: specified@q1_R512, below: specified@q1_R8, factor: 1}]
  - claim: Once the weight is tuned again, q = 2 changes the test error by under a quarter
    all:
      - {metric: test_mse, arm: specified@q2_R64, below: specified@q1_R64, factor: 1.25}
      - {metric: test_mse, arm: specified@q2_R64, above: specified@q1_R64, factor: 0.75}

metrics: [test_mse, train_mse, bh/fresh_response, bh/sup_lower, test_bh/ratio, grad_norm_variance]
