"""Keeps arrays of any type and scale within the range of float32."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float


def as_float(x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def as_activations(x: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """In bfloat16 if that is `dtype`, which is x's unless given. Otherwise as `as_float`."""
    x = jnp.asarray(x)
    is_narrow = jnp.dtype(x.dtype if dtype is None else dtype) == jnp.bfloat16
    return x.astype(jnp.bfloat16) if is_narrow else as_float(x)


def norm(x: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
    """‖x‖₂, where the squares would overflow or underflow too."""
    return peak(x)[..., 0] * jnp.linalg.norm(x / peak(x), axis=-1)


def peak(x: Float[Array, "*batch n"]) -> Float[Array, "*batch 1"]:
    """‖x‖∞, or 1 for a blank x. Dividing by it has no bias, as adding an ε would."""
    largest = jax.lax.stop_gradient(jnp.abs(x).max(-1, keepdims=True))
    return jnp.where(largest > 0, largest, 1)
