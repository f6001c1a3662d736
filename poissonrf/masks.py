"""Leaves padding out. A mask has the batch's leading axes, and is true for examples that count."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

Mask = Bool[ArrayLike, "*leading"] | None


def fill(x: Array, mask: Mask) -> Array:
    """`x` with ones for padding. A NaN there would reach the gradient, and a 0 might make one."""
    return x if mask is None else jnp.where(broadcast(mask, x.shape), x, jnp.ones_like(x))


def mean(x: Array, mask: Mask, axis_name: Hashable | None = None) -> Float[Array, ""]:
    """The mean of the entries that count, on all devices, or 0 if none does."""
    if mask is None:
        return x.mean() if axis_name is None else jax.lax.pmean(x.mean(), axis_name)
    counted = broadcast(mask, x.shape)
    total, count = jnp.where(counted, x, 0).sum(), counted.sum(dtype=x.dtype)
    if axis_name is not None:
        total, count = jax.lax.psum((total, count), axis_name)
    return total / jnp.maximum(count, 1)


def broadcast(mask: ArrayLike, shape: tuple[int, ...]) -> Bool[Array, "..."]:
    mask = jnp.asarray(mask, bool)
    if mask.shape != shape[: mask.ndim]:
        raise ValueError(f"mask must have the leading axes of {shape}, got {mask.shape}")
    return jax.lax.broadcast_in_dim(mask, shape, range(mask.ndim))
