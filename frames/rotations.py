"""Fixed random orthogonal frames, and the average of a function over them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from frames.transform import spread


class Frames(NamedTuple):
    """The frames Rᵣ = H·diag(signs[r]), where H is the transform of `frames.transform`."""

    signs: Float[Array, "count n"]


def sample(key: PRNGKeyArray, n: int, count: int) -> Frames:
    """Draws `count` orthogonal frames of ℝⁿ, in O(n) storage each."""
    for name, value in {"n": n, "count": count}.items():
        if value < 1:
            raise ValueError(f"{name} must be at least 1, got {value}")
    return Frames(jax.random.rademacher(key, (count, n), jnp.float32))


@jax.jit
def rotate(frames: Frames, x: Float[ArrayLike, "*batch n"]) -> Float[Array, "count *batch n"]:
    """Rᵣx for each frame r, in at least float32."""
    x, n = jnp.asarray(x), frames.signs.shape[1]
    if x.shape[-1:] != (n,):
        raise ValueError(f"x must have shape [..., {n}], got {x.shape}")
    return spread(x[None] * _signs(frames, x.ndim + 1))


@jax.jit
def unrotate(
    frames: Frames, y: Float[ArrayLike, "count *batch n"]
) -> Float[Array, "count *batch n"]:
    """Rᵣᵀyᵣ for each frame r, in at least float32."""
    y, (count, n) = jnp.asarray(y), frames.signs.shape
    if y.ndim < 2 or (y.shape[0], y.shape[-1]) != (count, n):
        raise ValueError(f"y must have shape [{count}, ..., {n}], got {y.shape}")
    return spread(y.astype(jnp.result_type(y, frames.signs))) * _signs(frames, y.ndim)


def average(
    f: Callable[[Array], Array], frames: Frames, x: Float[ArrayLike, "*batch n"]
) -> Float[Array, "*batch n"]:
    """The mean over r of Rᵣᵀ f(Rᵣx), for an `f` that keeps the shape of `x`."""
    return unrotate(frames, jax.vmap(f)(rotate(frames, x))).mean(0)


def _signs(frames: Frames, ndim: int) -> Array:
    return jnp.expand_dims(jax.lax.stop_gradient(frames.signs), range(1, ndim - 1))
