# A small residual CNN on MNIST; model.0.options.layer=frames, poisson or polynomial adds a method
steps: 3000
batch_size: 128
eval_every: 500
checkpoint_every: 500
data: {name: mnist}
model:
  - {type: module, source: "reglab.models.cnn:ResNet", options: {widths: [16, 32, 64], layer: null}}
  - {type: dense}
optimizer: {lr: 3e-3, warmup_steps: 100, weight_decay: 0.1}
