"""Statistics of a frame-averaged layer, and spikes to test it with."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from frames import coherence, masks
from frames.gradients import TaskLoss, task_gradients
from frames.kinds import Frames
from frames.regularizer import Spec
from frames.rotations import as_float, in_frames, rotate, unrotate


def diagnostics(
    f: Callable,
    frames: Frames,
    x: Float[ArrayLike, "*batch n"],
    key: PRNGKeyArray,
    spec: Spec,
    *,
    order: int = 2,
    task_loss: TaskLoss | None = None,
    output_gradient: Float[ArrayLike, "... n"] | None = None,
    mask: masks.Mask = None,
) -> dict[str, Float[Array, ""]]:
    """Means over the batch; docs/frames.md lists them. The keywords are as in `penalty`.

    Top-b energy that is under the Gaussian value in the layer's own frames, but not in a fresh one,
    has only been fitted to those frames.
    """
    x = masks.fill(as_float(x), mask)
    n = x.shape[-1]
    b = spec.validation_top or spec.top or coherence.block_size(n, order)
    views, fresh = rotate(frames, x), frames.draw(key, n, 1)
    vectors = {"": (x, views)}
    if task_loss is not None or output_gradient is not None:
        gradients = task_gradients(
            f, frames, x, task_loss, output_gradient, spec.per_frame_loss, mask
        )
        vectors["gradient_"] = (unrotate(frames, gradients).sum(0), gradients)
    values = {}
    for prefix, (plain, framed) in vectors.items():
        values[f"{prefix}top_energy"] = coherence.top_energy(plain, b)
        for name, rotated in {"rotated": framed, "fresh": rotate(fresh, plain)}.items():
            values[f"{prefix}{name}_top_energy"] = coherence.top_energy(rotated, b).mean(0)
    values |= {
        "bulk_error": coherence.bulk_error(x, order),
        "input_norm": jnp.linalg.norm(x, axis=-1),
        "input_peak": jnp.abs(x).max(-1),
        "frame_variance": in_frames(jax.vmap(f), frames, views).var(0),
    }
    means = {name: masks.mean(value, mask) for name, value in values.items()}
    return means | {"gaussian_top_energy": jnp.asarray(coherence.gaussian_top_energy(n, b))}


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
    return x + size * jnp.linalg.norm(x, axis=-1, keepdims=True) * chosen * jnp.sign(noise) / b**0.5


def spike_weights(key: PRNGKeyArray, params: Any, b: int, size: ArrayLike) -> Any:
    """Adds a spike of norm size·‖W‖ to a block of `b` adjacent entries of each weight array W."""

    def add(key: PRNGKeyArray, weights: Array) -> Array:
        if weights.ndim < 2:  # a bias or a gain
            return weights
        start_key, sign_key = jax.random.split(key)
        length = min(b, weights.size)
        start = jax.random.randint(start_key, (), 0, weights.size - length + 1)
        block = jax.random.rademacher(sign_key, (length,), weights.dtype) / length**0.5
        unit = jax.lax.dynamic_update_slice(jnp.zeros_like(weights).ravel(), block, (start,))
        return weights + size * jnp.linalg.norm(weights.ravel()) * unit.reshape(weights.shape)

    leaves, structure = jax.tree.flatten(params)
    return jax.tree.unflatten(structure, map(add, jax.random.split(key, len(leaves)), leaves))
