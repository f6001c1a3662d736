# A small MLP for a table, kept at its best step; add data.path=FILE data.target=COLUMN
steps: 2000
batch_size: 64
eval_every: 20
data: {name: digits}
model:
  - {type: dense, features: 128, activation: gelu}
  - {type: dropout}
  - {type: dense, features: 128, activation: gelu}
  - {type: dense}
optimizer: {lr: 1e-3, warmup_steps: 50, weight_decay: 0.1}
keep_best: validation_loss
