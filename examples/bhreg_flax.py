"""Gives a Flax classifier a polynomial head, and trains it with Optax and the penalty."""

from typing import Any

import flax.linen as nn
import jax
import optax
from jax import Array

import bhreg

x = jax.random.normal(jax.random.key(0), (128, 8))
labels = (x[:, 0] * x[:, 1] > 0).astype(int)
optimizer = optax.adam(0.01)


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> tuple[Array, Any]:
        h = nn.Dense(6)(x)
        head = bhreg.Polynomial(bhreg.full_basis(n=6, degree=2, support=2), features=2)  # added
        return head(h), head.penalty(h)  # added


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
for weight in (0.0, 0.01):
    params, moments = variables["params"], optimizer.init(variables["params"])
    for _ in range(200):
        params, moments, info = step(params, moments, weight)
    print(f"weight {weight}: effective terms {info.effective_terms:.3f}")
