# A plain 784-256-10 MLP on MNIST: the baseline, and the base of the other MNIST configs
steps: 10000
batch_size: 128
log_every: 500
eval_every: 2000
checkpoint_every: 2000
data: {name: mnist}
model:
  - {type: dense, features: 256, activation: relu}
  - {type: dense}
optimizer: {name: adamw, lr: 2e-3, schedule: cosine, warmup_steps: 200, weight_decay: 0.1}
