"""Fixed random orthogonal frames, and the average of a function over them."""

import functools
from collections.abc import Callable

import jax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from frames.arrays import as_activations, as_float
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
    """Rᵣx for each frame r. bfloat16 stays so, and other types become at least float32."""
    x, (count, n) = as_activations(x), frames.shape
    if x.shape[-1:] != (n,):
        raise ValueError(f"x must have shape [..., {n}], got {x.shape}")
    return frames.exact().forward(x.reshape(1, -1, n)).reshape(count, *x.shape)


@functools.partial(jax.jit, static_argnames="mean")
def unrotate(frames: Frames, y: Float[ArrayLike, "count *batch n"], *, mean: bool = False) -> Array:
    """Rᵣᵀyᵣ for each frame r, or their `mean`, which is faster. The types are as in `rotate`."""
    y, (count, n) = as_activations(y), frames.shape
    if y.ndim < 2 or (y.shape[0], y.shape[-1]) != (count, n):
        raise ValueError(f"y must have shape [{count}, ..., {n}], got {y.shape}")
    x = frames.exact().backward(y.reshape(count, -1, n), summed=mean)
    return x.reshape(y.shape[1:]) / count if mean else x.reshape(y.shape)


def average(
    f: Callable[[Array], Array], frames: Frames, x: Float[ArrayLike, "*batch n"]
) -> Float[Array, "*batch n"]:
    """The mean over r of Rᵣᵀ f(Rᵣx), for an `f` that keeps the shape of `x`."""
    return in_frames(jax.vmap(f), frames, rotate(frames, x), mean=True)


def in_frames(mapped: Callable[[Array], Array], frames: Frames, views: Array, mean: bool) -> Array:
    """`unrotate` of f(Rᵣx), where `mapped` applies f to all the `views` Rᵣx at once."""
    if (outputs := mapped(views)).shape != views.shape:
        raise ValueError(f"f must keep the shape {views.shape[1:]}, but gave {outputs.shape[1:]}")
    return unrotate(frames, outputs, mean=mean)
