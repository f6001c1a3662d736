# The residual CNN on CIFAR-10, with flips and crops
base: cnn.yaml
steps: 15000
eval_every: 1000
checkpoint_every: 1000
data: {name: cifar10, augment: [flip, crop]}
model.0.options: {widths: [32, 64, 128, 128], layer: null}
