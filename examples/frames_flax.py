"""Averages a layer of a Flax classifier over frames, and trains it with Optax and the penalty."""

from typing import Any

import flax.linen as nn
import jax
import optax
from jax import Array

import frames

x = jax.random.normal(jax.random.key(0), (128, 8))
labels = (x[:, 0] * x[:, 1] > 0).astype(int)
optimizer = optax.adam(0.01)


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> tuple[Array, Any]:
        h = nn.relu(nn.Dense(36)(x))
        layer = frames.FrameAverage(frames.TensorTrain(features=36, rank=4), count=4)  # added
        return nn.Dense(2)(nn.relu(layer(h))), layer.penalty(h)  # added


@jax.jit
def step(params: Any, moments: Any, weight: float) -> tuple[Any, Any, Any]:
    def loss(params: Any) -> tuple[Array, Any]:
        logits, (value, info) = model.apply(variables | {"params": params}, x)  # added
        error = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        return error + weight * value, info  # added

    grads, info = jax.grad(loss, has_aux=True)(params)
    updates, moments = optimizer.update(grads, moments)
    return optax.apply_updates(params, updates), moments, info


model: Any = Classifier()
variables = jax.jit(model.init)(jax.random.key(1), x)
for weight in (0.0, 1.0):
    params, moments = variables["params"], optimizer.init(variables["params"])
    for _ in range(200):
        params, moments, info = step(params, moments, weight)
    print(f"weight {weight}: top-b energy {info.top_energy:.3f}")
