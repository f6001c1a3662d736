"""Splits the batch over every device under `jit`. The penalty is that of the whole batch.

Try it on a CPU with JAX_NUM_CPU_DEVICES=4.
"""

import jax
import jax.numpy as jnp
from jax import Array

import frames

mesh = jax.sharding.Mesh(jax.devices(), "batch")
x = jax.random.normal(jax.random.key(0), (32 * jax.device_count(), 32))
x = jax.device_put(x, jax.NamedSharding(mesh, jax.P("batch")))


def loss(params: Array, x: Array, weight: float) -> tuple[Array, Array]:
    hidden = jax.nn.softplus(x @ params[0])
    error = jnp.mean((hidden @ params[1] - jnp.sin(x)) ** 2)
    value, info = frames.penalty({}, hidden)  # added
    return error + weight * value, info.top_energy  # added


@jax.jit
def step(params: Array, x: Array, weight: float) -> tuple[Array, Array]:
    grads, energy = jax.grad(loss, has_aux=True)(params, x, weight)
    return params - 0.3 * grads, energy


for weight in (0.0, 3.0):
    params = 0.2 * jax.random.normal(jax.random.key(1), (2, 32, 32))
    for _ in range(300):
        params, energy = jax.block_until_ready(step(params, x, weight))
    print(f"weight {weight}: top-b energy {energy:.3f}")
