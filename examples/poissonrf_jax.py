"""Learns the coefficients of Poisson features in a plain JAX loop, and lowers their energy."""

import jax
import jax.numpy as jnp
from jax import Array

import poissonrf

x = jax.random.normal(jax.random.key(0), (128, 16))
y = x[:, 0] * x[:, 1]
rates = jnp.array(poissonrf.rates_for(atoms=16, active=2))  # added
xi = poissonrf.center(poissonrf.sample_counts(jax.random.key(1), rates, 64), rates)  # added
Params = tuple[Array, Array]


def loss(params: Params, weight: float) -> tuple[Array, Array]:
    a = x @ params[0]
    outputs = poissonrf.features(poissonrf.normalize(a), xi) @ params[1]  # added
    value, info = poissonrf.penalty({}, a, xi=xi, rates=rates)  # added
    return jnp.mean((outputs - y) ** 2) + weight * value, info.energy  # added


@jax.jit
def step(params: Params, weight: float) -> tuple[Params, Array]:
    grads, energy = jax.grad(loss, has_aux=True)(params, weight)
    return jax.tree.map(lambda p, g: p - 0.02 * g, params, grads), energy


for weight in (0.0, 0.1):
    params = 0.25 * jax.random.normal(jax.random.key(2), (16, 16)), jnp.zeros(64)
    for _ in range(300):
        params, energy = step(params, weight)
    print(f"weight {weight}: add-one energy {energy:.3f}")
