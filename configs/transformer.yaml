# A small causal transformer on the bytes of a text; add data.path=FILE.txt
steps: 1500
batch_size: 16
eval_every: 250
checkpoint_every: 250
steps_per_call: 10
data: {task: tokens, context: 128}
model:
  - {type: embed, features: 128}
  # layer: frames, poisson or polynomial puts that method in each layer
  - type: module
    source: reglab.models.transformer:Transformer
    options: {depth: 2, heads: 4, layer: null}
  - {type: dense}
optimizer: {lr: 3e-3, warmup_steps: 100, weight_decay: 0.1, clip_norm: 1}
keep_best: validation_loss
