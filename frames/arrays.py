"""Keeps arrays of any type and scale within the range of float32."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def as_float(x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def norm(x: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
    """‖x‖₂, where the squares would overflow or underflow too."""
    largest = jax.lax.stop_gradient(jnp.abs(x).max(-1, keepdims=True))
    return largest[..., 0] * jnp.linalg.norm(x / jnp.where(largest > 0, largest, 1), axis=-1)
