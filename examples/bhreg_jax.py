"""Fits a polynomial's coefficients in a plain JAX loop, and makes them sparse."""

import jax
import jax.numpy as jnp
from jax import Array

import bhreg

basis = bhreg.full_basis(n=6, degree=3, support=2)
h = jax.random.uniform(jax.random.key(0), (60, 6), minval=-1)
y = h[:, 0] ** 2 * h[:, 1] + 0.1 * jax.random.normal(jax.random.key(1), (60,))


def loss(coeffs: Array, weight: float) -> tuple[Array, Array]:
    error = jnp.mean((bhreg.evaluate(coeffs, h, basis) - y) ** 2)
    value, info = bhreg.penalty({"coeffs": coeffs}, h, basis=basis)  # added
    return error + weight * value, info.effective_terms  # added


@jax.jit
def step(coeffs: Array, weight: float) -> tuple[Array, Array]:
    grads, terms = jax.grad(loss, has_aux=True)(coeffs, weight)
    return coeffs - 0.2 * grads, terms


for weight in (0.0, 0.003):
    coeffs = jnp.zeros(len(basis))
    for _ in range(1000):
        coeffs, terms = step(coeffs, weight)
    print(f"weight {weight}: effective terms {terms:.3f}")
