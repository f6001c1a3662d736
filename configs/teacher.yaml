# Regression: recover a sparse degree-8 polynomial from 300 noisy points
steps: 1500
batch_size: 256
eval_every: 500
data:
  name: teacher
  teacher: {variables: 8, degree: 8, support: 2, terms: 8, noise: 0.2, train_size: 500}
  validation: 0.4
model:
  - {type: polynomial, degree: 8, support: 2, lower_degrees: false, weight: 0.02, prune: 32}
optimizer: {name: adam, lr: 0.03}
