"""Averages a layer of an Equinox model over frames, which are a field like any other."""

from typing import Any

import equinox as eqx
import jax
import optax
from jax import Array

import frames

x = jax.random.normal(jax.random.key(0), (128, 8))
labels = (x[:, 0] * x[:, 1] > 0).astype(int)
optimizer = optax.adamw(0.03)  # frames get no gradient, and weight decay leaves them orthogonal


class Classifier(eqx.Module):
    layers: list[eqx.nn.Linear]
    rotations: frames.Frames  # added

    def __init__(self, key: Array) -> None:
        keys, sizes = jax.random.split(key, 4), (8, 36, 36, 2)
        self.layers = [eqx.nn.Linear(sizes[i], sizes[i + 1], key=keys[i]) for i in range(3)]
        self.rotations = frames.sample(keys[3], n=36, count=4)  # added

    def __call__(self, x: Array) -> tuple[Array, Array]:
        h = jax.nn.relu(self.layers[0](x))
        y = frames.average(self.layers[1], self.rotations, h)  # added
        return self.layers[2](jax.nn.relu(y)), h


@eqx.filter_jit
def step(model: Classifier, moments: Any, weight: Array) -> tuple[Classifier, Any, frames.Info]:
    def loss(model: Classifier) -> tuple[Array, frames.Info]:
        logits, h = jax.vmap(model)(x)
        value, info = frames.penalty({}, h)  # added
        error = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        return error + weight * value, info  # added

    grads, info = eqx.filter_grad(loss, has_aux=True)(model)
    updates, moments = optimizer.update(grads, moments, model)
    return eqx.apply_updates(model, updates), moments, info


for weight in (0.0, 1.0):
    model = eqx.filter_jit(Classifier)(jax.random.key(1))
    moments = optimizer.init(model)
    for _ in range(60):
        model, moments, info = step(model, moments, jax.numpy.asarray(weight))
    print(f"weight {weight}: top-b energy {info.top_energy:.3f}")
