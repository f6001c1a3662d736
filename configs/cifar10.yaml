# The model of combined.yaml on CIFAR-10
base: combined.yaml
data: {name: cifar10}
optimizer: {lr: 1e-3}
