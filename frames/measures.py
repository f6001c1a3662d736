"""Statistics of a frame-averaged layer."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from frames import coherence, masks
from frames.arrays import as_float, norm
from frames.gradients import TaskLoss, task_gradients
from frames.kinds import Frames
from frames.regularizer import Spec
from frames.rotations import average, rotate, unrotate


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

    def output(frame: Frames) -> Array:
        return average(f, frame, x)

    mean, per_frame_gradient = _mean_over_frames(output, frames), None
    if task_loss is not None and output_gradient is None and not spec.per_frame_loss:
        loss, task_loss = task_loss, None
        output_gradient = jax.grad(lambda y: loss(y).sum())(masks.fill(mean, mask))
    elif output_gradient is not None and jnp.ndim(output_gradient) > x.ndim:
        per_frame_gradient = output_gradient

    def in_frame(frame: Frames, own: Array | None) -> dict[str, Array]:
        values = {
            "rotated_top_energy": coherence.top_energy(rotate(frame, x)[0], b),
            "frame_variance": ((output(frame) - mean) ** 2).mean(-1),
        }
        if task_loss is not None or output_gradient is not None:
            given = output_gradient if own is None else own
            g = task_gradients(f, frame, x, task_loss, given, spec.per_frame_loss, mask)
            values["gradient_rotated_top_energy"] = coherence.top_energy(g[0], b)
            values["gradient"] = unrotate(frame, g)[0]
        return values

    values, fresh = _mean_over_frames(in_frame, frames, per_frame_gradient), frames.draw(key, n, 1)
    for prefix, vector in {"": x, "gradient_": values.pop("gradient", None)}.items():
        if vector is not None:
            values[f"{prefix}top_energy"] = coherence.top_energy(vector, b)
            values[f"{prefix}fresh_top_energy"] = coherence.top_energy(rotate(fresh, vector)[0], b)
    values |= {
        "bulk_error": coherence.bulk_error(x, order),
        "input_norm": norm(x),
        "input_peak": jnp.abs(x).max(-1),
    }
    means = {name: masks.mean(value, mask) for name, value in values.items()}
    return means | {"gaussian_top_energy": jnp.asarray(coherence.gaussian_top_energy(n, b))}


def _mean_over_frames(f: Callable, *stacked: Any) -> Any:
    """The mean of `f` over its arguments' first axis, with one frame in memory at a time."""
    singles = jax.tree.map(lambda leaf: leaf[:, None], stacked)
    zeros = jax.tree.map(jnp.zeros_like, f(*jax.tree.map(lambda leaf: leaf[0], singles)))

    def add(total: Any, single: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, f(*single)), None

    return jax.tree.map(lambda x: x / stacked[0].shape[0], jax.lax.scan(add, zeros, singles)[0])
