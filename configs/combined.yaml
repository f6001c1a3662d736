# MNIST with all three methods in one model
base: mlp.yaml
model:
  - {type: dense, features: 256, activation: relu}
  - {type: norm}
  - {type: frames, layer: tt, rank: 8, count: 4, clip: 1, activation: relu, weight: 0.1}
  - {type: poisson, features: 512, atoms: 128, active: 4, weight: 0.001}
  - {type: dense, features: 16}
  - {type: polynomial, degree: 8, support: 2, weight: 0.001}
