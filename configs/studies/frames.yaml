# Do frames and the coherence penalty help a tensorized MLP on MNIST?
seeds: 6  # the fewest that can show a better worst seed
tuning_seeds: 2
steps: 2000
log_every: 500
eval_every: 2000
checkpoint_every: 2000
data: {name: mnist}
model:  # N = 256 and p = 2, so N^(1/p) is 16. Every arm is measured at that b.
  - {type: tensor, features: 256, rank: 8, activation: relu}
  - {type: norm}
  - {type: frames, rank: 8, count: 4, activation: relu, clip: null, penalty: {validation_top: 16}}
  - {type: dense}
optimizer: {lr: 0.015, warmup_steps: 100}
spikes: {block: 2, sizes: [0.5, 1, 2, 4]}

arms:
  plain:
    set: &plain {model.2.kind: identity, model.2.count: 1, model.2.penalty: null}
    grid: &rates {optimizer.lr: [0.007, 0.015, 0.03]}
  weight_decay:
    set: *plain
    grid: {optimizer.weight_decay: [0.03, 0.1, 0.3]}
  clip:
    set: *plain
    grid: {model.2.clip: [1, 2, 4]}
  clip_and_decay:  # the recommended arm without its frames and its penalty
    set: {<<: *plain, model.2.clip: 1, optimizer.weight_decay: 0.1}
    grid: *rates
  frames_only:
    set: {model.2.penalty: null}
    grid: *rates
  specified_b4:
    set: {model.2.penalty.preset: specified, model.2.penalty.top: 4}
    grid: &weights {model.2.weight: [0.03, 0.1, 0.3]}
  specified:
    set: {model.2.penalty.preset: specified}
    grid: *weights
  specified_b64:
    set: {model.2.penalty.preset: specified, model.2.penalty.top: 64}
    grid: *weights
  default_penalty:
    grid: *weights
  recommended:
    set: {model.2.clip: 1, optimizer.weight_decay: 0.1}
    grid: *weights

criteria:
  - claim: As specified, accuracy is within 0.3 points of the plain layer's
    all: [{metric: test_accuracy, arm: specified, above: plain, margin: 0.003}]
  - claim: As specified, it halves the top-b energy that the layer sees, or lowers the worst seed's loss
    any:
      - {metric: test_frames/rotated_top_energy, arm: specified, below: plain, factor: 0.5}
      - {metric: test_loss, arm: specified, below: plain, worst: true}
  - claim: As specified, it lowers the gradient norm's 99th percentile
    all: [{metric: grad_norm_p99, arm: specified, below: plain, factor: 1}]
  - claim: As specified, it keeps more accuracy under spikes on the layer's input and on its weights
    all:
      - {metric: test_spike/activations/1/accuracy, arm: specified, above: plain}
      - {metric: test_spike/weights/1/accuracy, arm: specified, above: plain}
  - claim: The recommended form's accuracy is within 0.3 points of the plain layer's
    all: [{metric: test_accuracy, arm: recommended, above: plain, margin: 0.003}]
  - claim: It halves the top-b energy of the activations, or lowers the worst seed's loss
    any:
      - {metric: test_frames/top_energy, arm: recommended, below: plain, factor: 0.5}
      - {metric: test_loss, arm: recommended, below: plain, worst: true}
  - claim: It lowers the gradient norm's 99th percentile
    all: [{metric: grad_norm_p99, arm: recommended, below: plain, factor: 1}]
  - claim: It keeps more accuracy under spikes on the layer's input and on its weights
    all:
      - {metric: test_spike/activations/1/accuracy, arm: recommended, above: plain}
      - {metric: test_spike/weights/1/accuracy, arm: recommended, above: plain}
  - claim: It beats clipping and weight decay alone in accuracy, clean or under a spike
    any:
      - {metric: test_accuracy, arm: recommended, above: clip_and_decay}
      - {metric: test_spike/activations/1/accuracy, arm: recommended, above: clip_and_decay}
      - {metric: test_spike/weights/1/accuracy, arm: recommended, above: clip_and_decay}
  - claim: It halves their top-b energy
    all: [{metric: test_frames/top_energy, arm: recommended, below: clip_and_decay, factor: 0.5}]
  - claim: It has a lower 99th percentile of the gradient norm than they do
    all: [{metric: grad_norm_p99, arm: recommended, below: clip_and_decay, factor: 1}]

metrics:
  - test_accuracy
  - test_loss
  - grad_norm_p99
  - test_frames/top_energy
  - test_frames/rotated_top_energy
  - test_frames/frame_variance
