# All three methods in one model, on the embedded 8x8 digits
steps: 1500
batch_size: 64
eval_every: 500
data: {name: digits}
model:
  - {type: dense, features: 144, activation: relu}
  - {type: norm}
  - {type: frames, layer: tt, rank: 8, activation: relu}
  - {type: poisson, features: 128, atoms: 32, active: 8, weight: 0.01}
  - {type: dense, features: 12}
  - {type: polynomial, degree: 4, support: 2, weight: 0.01}
optimizer: {lr: 3e-3, warmup_steps: 50, weight_decay: 1, clip_norm: 1}
