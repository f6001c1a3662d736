"""The coherence penalty on the input of a frame-averaged layer, and on its gradient."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from frames import coherence, masks, schedule, wrapped
from frames.arrays import as_float
from frames.gradients import TaskLoss, task_gradients
from frames.kinds import Frames
from frames.rotations import rotate, unrotate

LEFT_OUT: Any = object()  # unlike None, which says that this is the first call


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """The options of `penalty`.

    Attributes:
        rotated: measure coherence inside each frame, and not in the input's own coordinates.
        top: b, the number of entries counted. None takes N^(1/p), rounded.
        validation_top: b in `diagnostics`, if it is not to be `top`.
        gradient_weight: λ_g, the weight of the coherence of each example's task gradient.
        second_order: differentiate through that gradient. Otherwise it is only a monitor.
        per_frame_loss: train on the mean of the frames' losses, not the loss of their mean output.
        schedule: multiply the penalty by the λ of `frames.schedule`, which starts at 0.
        target: the top-b energy that the schedule aims for, as a share of its Gaussian value.
        rate: how fast the schedule moves λ.
    """

    rotated: bool = False
    top: int | None = None
    validation_top: int | None = None
    gradient_weight: float = 0.0
    second_order: bool = True
    per_frame_loss: bool = False
    schedule: bool = False
    target: float = 0.75
    rate: float = 0.03

    def __post_init__(self) -> None:
        for name in ("top", "validation_top"):
            if (b := getattr(self, name)) is not None and b < 1:
                raise ValueError(f"{name} must be at least 1, got {b}")
        if not 0 <= (weight := self.gradient_weight) < math.inf:
            raise ValueError(f"gradient_weight must be finite and at least 0, got {weight}")
        for name in ("target", "rate"):
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} must be finite and above 0, got {value}")


PRESETS = {
    "default": Spec(),
    "specified": Spec(rotated=True, gradient_weight=1.0, per_frame_loss=True, schedule=True),
}


class Info(NamedTuple):
    """Diagnostics, averaged over the batch, and over the frames if `spec.rotated`.

    Attributes:
        penalty: the value returned, with the schedule's λ.
        top_energy: the top-b energy of the activations.
        gradient_top_energy: that of the task gradients, or None if their weight is 0.
        schedule_weight: the λ applied, or None without the schedule.
        state: the `state` of the next call.
    """

    penalty: Float[Array, ""]
    top_energy: Float[Array, ""]
    gradient_top_energy: Float[Array, ""] | None
    schedule_weight: Float[Array, ""] | None
    state: schedule.State | None


def penalty(
    params: Any,
    batch: Float[ArrayLike, "*batch n"],
    spec: Spec = PRESETS["default"],
    *,
    layer: nn.Module | None = None,
    frames: Frames | None = None,
    task_loss: TaskLoss | None = None,
    output_gradient: Float[ArrayLike, "... n"] | None = None,
    mask: masks.Mask = None,
    key: PRNGKeyArray | None = None,
    state: schedule.State | None = LEFT_OUT,
    axis_name: Hashable | None = None,
    call_keywords: Mapping[str, Any] | None = None,
) -> tuple[Float[Array, ""], Info]:
    """The mean over examples of topᵦ(x) + λ_g·topᵦ(∂loss/∂x), where topᵦ is `top_energy`.

    Args:
        params: the parameters of a `FrameAverage`, `{"layer": those of F}`. A bound F needs none.
        batch: x, its input, before any rotation.
        spec: the form of the penalty.
        layer: F, the module inside the frames; bound, if it has variables besides parameters.
            Its `order` is p, which is 2 without one.
        frames: the frames. The default spec needs neither these nor `layer`.
        task_loss: maps the layer's output to the loss of each example, for the gradient term.
        output_gradient: in place of `task_loss`, the summed loss's gradient with respect to that
            output: `[*batch, n]` for the mean output, or `[count, *batch, n]` for each frame's.
        mask: true for the examples that count, over the leading axes of `batch`.
        key: for dropout in F, in the gradient term, unless F is bound to a key for that.
        state: `info.state` of the last call, or None at the start. The schedule needs it.
        axis_name: the mapped axis over which the batch is split, if any.
        call_keywords: for F, in the gradient term.

    Returns:
        The penalty, times the schedule's λ if there is one, and its diagnostics.
    """
    if spec.rotated and frames is None:
        raise ValueError("frames are needed to measure coherence inside them")
    if state is LEFT_OUT:
        if spec.schedule and not (layer and layer.scope and layer.is_initializing()):
            raise ValueError(
                "the schedule needs state: pass state=None on the first call, and "
                "state=info.state on each later one"
            )
        state = None
    x, gradients = masks.fill(as_float(batch), mask), None
    if spec.gradient_weight:
        if layer is None or frames is None or (task_loss is None and output_gradient is None):
            raise ValueError(
                "the gradient term needs layer, frames, and task_loss or output_gradient"
            )
        # Outside the compiled part, which would keep the labels that task_loss first closed over.
        f = functools.partial(wrapped.call_copy, _bind(layer, params), key, call_keywords or {})
        gradients = task_gradients(
            f, frames, x, task_loss, output_gradient, spec.per_frame_loss, mask
        )
    return _penalty(x, gradients, frames, mask, state, spec, order_of(layer), axis_name)


# Ahead-of-time lowering, as on the other packages' penalties.
penalty.lower = jax.jit(penalty, static_argnames=("spec", "layer", "task_loss", "axis_name")).lower  # type: ignore[attr-defined]


@functools.partial(jax.jit, static_argnames=("spec", "order", "axis_name"))
def _penalty(
    x: Array,
    g: Array | None,
    frames: Frames | None,
    mask: masks.Mask,
    state: schedule.State | None,
    spec: Spec,
    order: int,
    axis_name: Hashable | None,
) -> tuple[Float[Array, ""], Info]:
    n = x.shape[-1]
    b = spec.top or coherence.block_size(n, order)
    mean = functools.partial(masks.mean, mask=mask, axis_name=axis_name)

    def mean_top_energy(vectors: Array) -> Array:
        energies = coherence.top_energy(vectors, b)
        return mean(energies.mean(0) if spec.rotated else energies)

    value = activations = mean_top_energy(rotate(frames, x) if spec.rotated else x)

    gradients = None
    if g is not None:
        g = g if spec.rotated else unrotate(frames, g, mean=True)  # its scale does not count
        gradients = mean_top_energy(g if spec.second_order else jax.lax.stop_gradient(g))
        value += spec.gradient_weight * gradients
    if not spec.schedule:
        return value, Info(value, activations, gradients, None, None)

    if state is None:
        state = schedule.State(*jnp.zeros(3, x.dtype))
    excess = mean(coherence.top_energy(x, b)) / coherence.gaussian_top_energy(n, b)
    error = mean(coherence.bulk_error(x, order)) / coherence.gaussian_bulk_error(n, order)
    after = jax.lax.stop_gradient(schedule.update(state, excess, error, spec.target, spec.rate))
    if mask is not None:  # a batch of padding alone says nothing about the activations
        after = jax.tree.map(functools.partial(jnp.where, excess == 0), state, after)
    value *= state.weight
    return value, Info(value, activations, gradients, state.weight, after)


def order_of(layer: nn.Module | None) -> int:
    """p: the layer's `order`, or else 2."""
    return getattr(layer, "order", 2)


def _bind(layer: nn.Module, params: Any) -> nn.Module:
    """F with these parameters, and with its other variables if it is bound."""
    if layer.scope and not params:
        return layer
    module, others = layer.unbind() if layer.scope else (layer, {})
    return module.bind({**others, "params": params.get("layer", {}) if params else {}})
