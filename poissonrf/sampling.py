"""Draws a fixed number of distinct atoms, each with exactly the probability asked for."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from poissonrf.arrays import as_float, check_positive, like


def inclusion_probabilities(
    weights: Float[ArrayLike, "*batch atoms"] | None, atoms: int, size: int
) -> Float[Array, "*batch atoms"]:
    """min(1, c·weights), with c such that they sum to `size`. No weights means equal ones.

    With the k largest capped, c = (size − k)/(the sum of the rest), and the right k maximises that.
    """
    if weights is None:
        return jnp.full(atoms, size / atoms)
    check_positive("weights", weights)
    weights = jax.lax.stop_gradient(as_float(weights))
    if weights.shape[-1:] != (atoms,):
        raise ValueError(f"weights must have shape [..., {atoms}], got {weights.shape}")
    largest, where = jax.lax.top_k(weights, size)
    rest = jnp.put_along_axis(weights, where, 0, -1, inplace=False).sum(-1, keepdims=True)
    tails = rest + jax.lax.cumsum(largest, largest.ndim - 1, reverse=True)
    scale = (like(size - jnp.arange(size), tails) / tails).max(-1, keepdims=True)
    return jnp.minimum(1, scale * weights)


def systematic(
    key: PRNGKeyArray, chances: Float[Array, " atoms"], size: int
) -> Int[Array, " size"]:
    """Lays the chances end to end, and takes the atoms under points one apart from a random start.

    `jax.random.choice` without replacement would not give each atom its chance.
    """
    points = jax.random.uniform(key) + jnp.arange(size)
    return jnp.searchsorted(jnp.cumsum(chances)[:-1], points, side="right", method="compare_all")
