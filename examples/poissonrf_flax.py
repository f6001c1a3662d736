"""Gives a Flax classifier Poisson features, and trains it with Optax and the penalty."""

from typing import Any

import flax.linen as nn
import jax
import optax
from jax import Array

import poissonrf

x = jax.random.normal(jax.random.key(0), (128, 8))
labels = (x[:, 0] * x[:, 1] > 0).astype(int)
optimizer = optax.adam(0.01)


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> tuple[Array, Any]:
        rates = poissonrf.rates_for(atoms=16, active=2)  # added
        layer = poissonrf.PoissonFeatures(poissonrf.ProductKernel(atoms=16), 64, rates)  # added
        return nn.Dense(2)(layer(x)), layer.penalty(x)  # added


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
for weight in (0.0, 0.1):
    params, moments = variables["params"], optimizer.init(variables["params"])
    for _ in range(200):
        params, moments, info = step(params, moments, weight)
    print(f"weight {weight}: add-one energy {info.energy:.3f}")
