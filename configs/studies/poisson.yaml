# Do Poisson features and the add-one penalty help a two-layer MLP on MNIST?
seeds: 5
tuning_seeds: 2
steps: 2000
log_every: 500
eval_every: 2000
checkpoint_every: 2000
data: {name: mnist}
model:
  - {type: poisson, features: 512, atoms: 128, activation: relu}
  - {type: dense}
optimizer: {lr: 0.003, warmup_steps: 100, weight_decay: 0.1}

sweep:  # the expected number of active atoms, which all the Poisson arms share
  moderate: {model.0.active: 32}
  rare: {model.0.active: 1}

# An arm with a penalty tunes its weight, at the learning rate of the same arm without one.
arms:
  gaussian_fixed:
    set:
      model: [{type: gaussian, features: 512, activation: relu}, {type: dense}]
    grid: {optimizer.lr: [0.003, 0.01, 0.03]}
  gaussian_learned:
    set:
      model: [{type: dense, features: 128}, {type: gaussian, features: 512, activation: relu}, {type: dense}]
    grid: &rates {optimizer.lr: [0.001, 0.003, 0.01]}
  gaussian_order2:
    set: {model.0.noise: gaussian, model.0.active: 32, model.0.penalty: null}
    grid: *rates
  unscaled:  # the layer of the specified form; at weight 0 it still measures its variance
    set: {model.0.penalty: {normalize: false, energy: none}, model.0.weight: 0, optimizer.lr: 3e-4}
  variance_only:  # the specified penalty without its add-one term
    set: {model.0.penalty: {normalize: false, energy: none}, optimizer.lr: 3e-4}
    grid: &small {model.0.weight: [3e-6, 3e-5, 3e-4]}
  specified:
    set: {model.0.penalty: specified, optimizer.lr: 3e-4}
    grid: *small
  no_penalty:  # the layer of the recommended form, with Var F = 1 for each example
    set: {model.0.penalty: null}
  fourth_moment:
    set: {model.0.penalty.energy: moment}
    grid: {model.0.weight: [3e-4, 2e-3, 0.01]}
  recommended:  # at the moderate rate the energy is far smaller than F⁴
    grid: {model.0.weight: [3e-4, 0.01, 0.1]}

criteria:
  - claim: As specified, its two terms together raise accuracy or lower the gradient norm's variance
    any:
      - {metric: test_accuracy, arm: specified, above: unscaled}
      - {metric: grad_norm_variance, arm: specified, below: unscaled, factor: 1}
  - claim: As specified, the add-one term does either, beyond what the variance term does
    any:
      - {metric: test_accuracy, arm: specified, above: variance_only}
      - {metric: grad_norm_variance, arm: specified, below: variance_only, factor: 1}
    otherwise: Discard it here.
  - claim: As specified, it does either better than scaling each example with no penalty
    any:
      - {metric: test_accuracy, arm: specified, above: no_penalty}
      - {metric: grad_norm_variance, arm: specified, below: no_penalty, factor: 1}
  - claim: The recommended penalty raises accuracy or lowers the gradient norm's variance
    any:
      - {metric: test_accuracy, arm: recommended, above: no_penalty}
      - {metric: grad_norm_variance, arm: recommended, below: no_penalty, factor: 1}
    otherwise: Discard it here.
  - claim: It lowers kurtosis and the distance from the Gaussian control
    all:
      - {metric: test_poisson/kurtosis, arm: recommended, below: no_penalty, factor: 1}
      - {metric: test_poisson/wasserstein, arm: recommended, below: no_penalty, factor: 1}
  - claim: It beats a plain F⁴ penalty in accuracy or in the gradient norm's variance
    any:
      - {metric: test_accuracy, arm: recommended, above: fourth_moment}
      - {metric: grad_norm_variance, arm: recommended, below: fourth_moment, factor: 1}
  - claim: It is more accurate than the fixed Gaussian projection
    all: [{metric: test_accuracy, arm: recommended, above: gaussian_fixed}]
  - claim: It is more accurate than the Gaussian projection with a learned front of equal size
    all: [{metric: test_accuracy, arm: recommended, above: gaussian_learned}]

metrics:
  - test_accuracy
  - test_loss
  - grad_norm_variance
  - test_poisson/kurtosis
  - test_poisson/wasserstein
  - test_gaussian/kurtosis
