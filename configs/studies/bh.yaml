# Does the Bohnenblust-Hille penalty recover a sparse polynomial better than its controls?
seed: 100  # the first; no default was tuned on these teachers
seeds: 10
steps: 1500
batch_size: 300  # the whole training split
steps_per_call: 500
log_every: 1500
eval_every: 1500
checkpoint_every: 1500
data:
  name: teacher
  teacher: {variables: 8, degree: 8, support: 2, terms: 8, noise: 0.2, train_size: 500}
  validation: 0.4
model:
  - {type: polynomial, degree: 8, support: 2, lower_degrees: false, prune: 32, audit: 16}
optimizer: {name: adam, lr: 0.03}

arms:
  none_refit:
    unpruned: none
    set: {model.0.penalty: null}
  l2_refit:
    unpruned: l2
    set: {model.0.penalty.form: l2}
    grid: {model.0.weight: [0.006, 0.014, 0.03, 0.07, 0.16]}
  lp_refit:
    unpruned: lp
    set: {model.0.penalty.form: lp}
    grid: {model.0.weight: [0.006, 0.014, 0.03, 0.07, 0.16]}
  l1_refit:
    unpruned: l1
    set: {model.0.penalty.form: l1}
    grid: {model.0.weight: [0.003, 0.006, 0.012, 0.024, 0.048]}
  lasso_refit:
    unpruned: lasso
    set: {model.0.penalty: null}
    grid: {lasso: [0.0015, 0.003, 0.006, 0.012, 0.024]}
  specified_refit:
    unpruned: specified
    # Its gradient is noisy, and it validates better at this rate than at 0.01 or 0.03.
    set: {model.0.penalty.preset: specified, optimizer.lr: 0.003}
    grid: {model.0.weight: [0.5, 1, 2, 4, 8]}
  recommended:
    unpruned: recommended_unpruned
    grid: {model.0.weight: [0.01, 0.014, 0.02, 0.028, 0.04]}
  finder:  # no penalty and no grid; it searches the lower degrees too, and never sees validation data
    set: {find: true, model.0: {normalize: false, lower_degrees: true, prune: null, penalty: null}}

criteria:
  - claim: As specified, it has less test error than l2 and lp
    all:
      - {metric: test_mse, arm: specified, below: l2, factor: 1}
      - {metric: test_mse, arm: specified, below: lp, factor: 1}
  - claim: As specified, it has less test error or a smaller worst response than l2 at equal training loss
    any:
      - {metric: test_mse, arm: specified, below: l2, factor: 1, at_equal: train_mse}
      - {metric: bh/fresh_response, arm: specified, below: l2, factor: 1, at_equal: train_mse}
  - claim: As specified, its ratio comes within a fifth of Khat
    all: [{metric: test_bh/ratio_over_bound, arm: specified, above: 0.8}]
  - claim: Before pruning, the recommended form has less test error than l2 and lp
    all:
      - {metric: test_mse, arm: recommended_unpruned, below: l2, factor: 1}
      - {metric: test_mse, arm: recommended_unpruned, below: lp, factor: 1}
  - claim: Before pruning, it has less test error than l1 and Lasso
    all:
      - {metric: test_mse, arm: recommended_unpruned, below: l1, factor: 1}
      - {metric: test_mse, arm: recommended_unpruned, below: lasso, factor: 1}
  - claim: Pruned and refitted, it has under a third of Lasso's test error
    all: [{metric: test_mse, arm: recommended, below: lasso, factor: 0.333}]
  - claim: It has less test error than Lasso when both are pruned and refitted
    all: [{metric: test_mse, arm: recommended, below: lasso_refit, factor: 1}]
  - claim: The formula finder has less test error than the recommended form
    all: [{metric: test_mse, arm: finder, below: recommended, factor: 1}]

metrics:
  - test_mse
  - pruned_parameters
  - train_mse
  - bh/fresh_response
  - bh/sup_lower
  - test_bh/ratio_over_bound
  - grad_norm_variance
