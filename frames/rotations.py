"""Fixed random orthogonal frames, and the average of a function over them."""

from collections.abc import Callable

import jax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from frames.arrays import as_float
from frames.kinds import KINDS, Frames, Kind


def sample(key: PRNGKeyArray, n: int, count: int, *, kind: Kind = "hadamard") -> Frames:
    """Draws `count` orthogonal frames of ℝⁿ, of a `kind` in `frames.kinds`.

    Every leaf is a float, so they may sit among parameters. Their gradient is 0, and weight decay
    leaves them orthogonal.
    """
    return jax.tree.map(as_float, draw(key, n, count, kind))


def draw(key: PRNGKeyArray, n: int, count: int, kind: Kind) -> Frames:
    """The frames of `sample`, with integers for indices, which no cast to bfloat16 rounds."""
    for name, value in {"n": n, "count": count}.items():
        if value < 1:
            raise ValueError(f"{name} must be at least 1, got {value}")
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {tuple(KINDS)}, got {kind!r}")
    return KINDS[kind].draw(key, n, count)


@jax.jit
def rotate(frames: Frames, x: Float[ArrayLike, "*batch n"]) -> Float[Array, "count *batch n"]:
    """Rᵣx for each frame r, in at least float32."""
    x, n = as_float(x), frames.shape[1]
    if x.shape[-1:] != (n,):
        raise ValueError(f"x must have shape [..., {n}], got {x.shape}")
    return frames.exact().forward(x.reshape(-1, n)).reshape(frames.shape[0], *x.shape)


@jax.jit
def unrotate(
    frames: Frames, y: Float[ArrayLike, "count *batch n"]
) -> Float[Array, "count *batch n"]:
    """Rᵣᵀyᵣ for each frame r, in at least float32."""
    y, (count, n) = as_float(y), frames.shape
    if y.ndim < 2 or (y.shape[0], y.shape[-1]) != (count, n):
        raise ValueError(f"y must have shape [{count}, ..., {n}], got {y.shape}")
    return frames.exact().backward(y.reshape(count, -1, n)).reshape(y.shape)


def average(
    f: Callable[[Array], Array], frames: Frames, x: Float[ArrayLike, "*batch n"]
) -> Float[Array, "*batch n"]:
    """The mean over r of Rᵣᵀ f(Rᵣx), for an `f` that keeps the shape of `x`."""
    return in_frames(jax.vmap(f), frames, rotate(frames, x)).mean(0)


def in_frames(
    mapped: Callable[[Array], Array], frames: Frames, views: Float[Array, "count *batch n"]
) -> Float[Array, "count *batch n"]:
    """Rᵣᵀ f(Rᵣx) for each r, where `mapped` applies f to all the `views` Rᵣx at once."""
    if (outputs := mapped(views)).shape != views.shape:
        raise ValueError(f"f must keep the shape {views.shape[1:]}, but gave {outputs.shape[1:]}")
    return unrotate(frames, outputs)
