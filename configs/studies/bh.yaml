# Does the Bohnenblust-Hille penalty recover a sparse polynomial better than its controls?
base: teacher
seeds: 8
batch_size: 300
steps_per_call: 500
log_every: 1500
eval_every: 1500
checkpoint_every: 1500
model:
  - type: polynomial
    degree: 8
    support: 2
    lower_degrees: false
    prune: 32
    audit: 16
arms:
  none_refit: {unpruned: none, set: {model.0.penalty: null}}
  l2_refit:
    unpruned: l2
    set: {model.0.penalty.form: l2}
    grid: {model.0.weight: [0.003, 0.01, 0.03, 0.1, 0.3]}
  lasso_refit:
    unpruned: lasso
    set: {model.0.penalty: null}
    grid: {lasso: [0.003, 0.006, 0.012, 0.024, 0.048]}
  recommended:
    unpruned: recommended_unpruned
    grid: {model.0.weight: [0.005, 0.01, 0.02, 0.04, 0.08]}
metrics: [test_mse, train_mse, bh/fresh_response, bh/sup_lower, test_bh/ratio_over_bound, grad_norm_variance]
