"""The coherence penalty on the input of a frame-averaged layer, and on its gradient."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from frames.coherence import bulk_error, top_energy
from frames.rotations import Frames, rotate, unrotate


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """The options of `penalty`.

    Attributes:
        rotated: measure coherence inside each frame, and not in the input's own coordinates.
        top: b, the number of entries counted. None takes N^(1/p), rounded.
        gradient_weight: λ_g, the weight of the coherence of each example's task gradient.
        second_order: differentiate through that gradient. Otherwise it is only a monitor.
        per_frame_loss: train on the mean of the frames' losses, not the loss of their mean output.
    """

    rotated: bool = False
    top: int | None = None
    gradient_weight: float = 0.0
    second_order: bool = True
    per_frame_loss: bool = False

    def __post_init__(self) -> None:
        if self.top is not None and self.top < 1:
            raise ValueError(f"top must be at least 1, got {self.top}")
        if not 0 <= self.gradient_weight < math.inf:
            raise ValueError(
                f"gradient_weight must be finite and at least 0, got {self.gradient_weight}"
            )


PRESETS = {
    "default": Spec(),
    "specified": Spec(rotated=True, gradient_weight=1.0, per_frame_loss=True),
}


class Info(NamedTuple):
    """Diagnostics for each example, averaged over the frames if `spec.rotated`.

    Attributes:
        top_energy: the top-b energy of the activations.
        gradient_top_energy: that of the task gradient, or None if its weight is 0.
        bulk_error: q_N of the unrotated activations.
        state: the `state` of the next call.
    """

    top_energy: Float[Array, "*batch"]
    gradient_top_energy: Float[Array, "*batch"] | None
    bulk_error: Float[Array, "*batch"]
    state: None


@functools.partial(jax.jit, static_argnames=("spec", "layer", "task_loss", "axis_name"))
def penalty(
    params: Any,
    batch: Float[ArrayLike, "*batch n"],
    spec: Spec = PRESETS["default"],
    *,
    layer: nn.Module | None = None,
    frames: Frames | None = None,
    task_loss: Callable[[Array], Array] | None = None,
    key: PRNGKeyArray | None = None,
    state: None = None,
    axis_name: Hashable | None = None,
) -> tuple[Float[Array, ""], Info]:
    """The mean over examples of topᵦ(x) + λ_g·topᵦ(∂loss/∂x), where topᵦ is `top_energy`.

    Args:
        params: the parameters of `layer`.
        batch: x, the input, before any rotation.
        spec: the form of the penalty.
        layer: F, the module inside the frames. Its `order` is p, or 2 if it has none.
        frames: the layer's frames. The default spec needs neither these nor `layer`.
        task_loss: maps the layer's output to the loss of each example, for the gradient term.
            It is a static argument: make it inside your jitted step, and let it close over labels.
        key: unused, since the frames are fixed.
        state: `info.state` of the last call, or None at the start.
        axis_name: the mapped axis over which the batch is split, if any.

    Returns:
        The unweighted penalty, and its diagnostics.
    """
    x, order = jnp.asarray(batch), getattr(layer, "order", 2)
    b = spec.top or round(x.shape[-1] ** (1 / order))

    def coherence(views: Array) -> Array:
        return top_energy(views, b).mean(0)

    if not spec.rotated:
        views = x[None]
    elif frames is None:
        raise ValueError("frames are needed to measure coherence inside them")
    else:
        views = rotate(frames, x)
    value = activations = coherence(views)

    gradients = None
    if spec.gradient_weight:
        if layer is None or frames is None or task_loss is None:
            raise ValueError("layer, frames and task_loss are needed for the gradient term")
        f = functools.partial(layer.apply, {"params": params})
        gradients = coherence(_task_gradients(f, frames, task_loss, views, spec))
        value += spec.gradient_weight * gradients
    value = value.mean() if axis_name is None else jax.lax.pmean(value.mean(), axis_name)
    return value, Info(activations, gradients, bulk_error(x, order), state)


def _task_gradients(
    f: Callable, frames: Frames, task_loss: Callable[[Array], Array], views: Array, spec: Spec
) -> Array:
    """The gradient of each example's loss with respect to each view of its input."""

    def total_loss(views: Array) -> Array:
        rotated = views if spec.rotated else rotate(frames, views[0])
        outputs = unrotate(frames, jax.vmap(f)(rotated))
        if not spec.per_frame_loss:
            outputs = outputs.mean(0, keepdims=True)
        return jax.vmap(task_loss)(outputs).mean(0).sum()

    gradients = jax.grad(total_loss)(views)
    return gradients if spec.second_order else jax.lax.stop_gradient(gradients)
