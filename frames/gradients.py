"""The task's gradient with respect to a layer's input in each frame."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from frames import masks
from frames.kinds import Frames
from frames.rotations import in_frames, rotate

TaskLoss = Callable[[Array], Array]  # from the layer's output to the loss of each example


def task_gradients(
    f: Callable[[Array], Array],
    frames: Frames,
    x: Float[Array, "*batch n"],
    task_loss: TaskLoss | None,
    output_gradient: Float[ArrayLike, "... n"] | None,
    per_frame_loss: bool,
    mask: masks.Mask,
) -> Float[Array, "count *batch n"]:
    """gᵣ, the gradient of each example's own loss with respect to its input in each frame."""
    views = rotate(frames, x)
    outputs, pullback = jax.vjp(lambda v: in_frames(jax.vmap(f), frames, v, mean=False), views)
    fill = jax.vmap(lambda y: masks.fill(y, mask))
    if task_loss is None:
        gradient = jnp.asarray(output_gradient, outputs.dtype)
    elif output_gradient is not None:
        raise ValueError("give task_loss or output_gradient, and not both")
    elif per_frame_loss:
        gradient = jax.grad(lambda y: jax.vmap(task_loss)(y).mean(0).sum())(fill(outputs))
    else:
        gradient = jax.grad(lambda y: task_loss(y).sum())(fill(outputs).mean(0))
    if gradient.shape == x.shape:
        gradient = jnp.broadcast_to(gradient / len(outputs), outputs.shape)
    if gradient.shape != outputs.shape:
        raise ValueError(
            f"output_gradient must have shape {x.shape} or {outputs.shape}, got {gradient.shape}"
        )
    return pullback(fill(gradient))[0]
