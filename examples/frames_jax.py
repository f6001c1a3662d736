"""Averages a hidden layer over frames in a plain JAX loop, and flattens that layer's input."""

import jax
import jax.numpy as jnp
from jax import Array

import frames

x = jax.random.normal(jax.random.key(0), (128, 32))
y = jnp.sin(x)
rotations = frames.sample(jax.random.key(1), n=32, count=4)  # added


def loss(params: Array, weight: float) -> tuple[Array, Array]:
    hidden = jax.nn.softplus(x @ params[0])
    outputs = frames.average(lambda view: view @ params[1], rotations, hidden)  # added
    value, info = frames.penalty({}, hidden)  # added
    return jnp.mean((outputs - y) ** 2) + weight * value, info.top_energy  # added


@jax.jit
def step(params: Array, weight: float) -> tuple[Array, Array]:
    grads, energy = jax.grad(loss, has_aux=True)(params, weight)
    return params - grads, energy


for weight in (0.0, 1.0):
    params = 0.2 * jax.random.normal(jax.random.key(2), (2, 32, 32))
    for _ in range(300):
        params, energy = step(params, weight)
    print(f"weight {weight}: top-b energy {energy:.3f}")
