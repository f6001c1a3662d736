"""Spikes to test a layer with."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from frames.arrays import as_float, norm


def spike(
    key: PRNGKeyArray, x: Float[ArrayLike, "*batch n"], b: int, size: ArrayLike
) -> Float[Array, "*batch n"]:
    """Adds to each example a spike of norm size·‖x‖, on `b` random coordinates."""
    x = as_float(x)
    if not 1 <= b <= x.shape[-1]:
        raise ValueError(f"b must be between 1 and the width of x, {x.shape[-1]}, got {b}")
    noise = jax.random.normal(key, x.shape)
    _, where = jax.lax.top_k(jnp.abs(noise), b)
    chosen = jnp.put_along_axis(jnp.zeros_like(x), where, 1, -1, inplace=False)
    return x + size * norm(x)[..., None] * chosen * jnp.sign(noise) / b**0.5


def spike_weights(key: PRNGKeyArray, params: Any, b: int, size: ArrayLike) -> Any:
    """Adds a spike of norm size·‖W‖ to a block of `b` adjacent entries of each weight array W."""

    def add(key: PRNGKeyArray, weights: Array) -> Array:
        if weights.ndim < 2:  # a bias or a gain
            return weights
        start_key, sign_key = jax.random.split(key)
        length = min(b, weights.size)
        start = jax.random.randint(start_key, (), 0, weights.size - length + 1)
        wide = as_float(weights)
        block = jax.random.rademacher(sign_key, (length,), wide.dtype) / length**0.5
        unit = jax.lax.dynamic_update_slice(jnp.zeros_like(wide).ravel(), block, (start,))
        spiked = wide + size * norm(wide.ravel()) * unit.reshape(weights.shape)
        return spiked.astype(nn.dtypes.canonicalize_dtype(weights))

    leaves, structure = jax.tree.flatten(params)
    return jax.tree.unflatten(structure, map(add, jax.random.split(key, len(leaves)), leaves))
