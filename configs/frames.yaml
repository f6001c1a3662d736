# MNIST with a frame-averaged tensor layer and the coherence penalty
base: mlp.yaml
model:
  - {type: dense, features: 256, activation: relu}
  - {type: norm}
  - {type: frames, layer: tt, rank: 8, count: 4, clip: 1, activation: relu, weight: 0.1}
  - {type: dense}
