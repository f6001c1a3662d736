# MNIST with a degree-8 polynomial head and the Bohnenblust-Hille penalty
base: mlp.yaml
model:
  - {type: dense, features: 256, activation: relu}
  - {type: dense, features: 16}
  - {type: polynomial, degree: 8, support: 2, weight: 0.001}
