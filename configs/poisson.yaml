# MNIST with 512 Poisson features and the add-one penalty
base: mlp.yaml
model:
  - {type: dense, features: 256, activation: relu}
  - {type: poisson, features: 512, atoms: 128, active: 4, weight: 0.001}
  - {type: dense}
