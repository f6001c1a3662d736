"""Averages a Flax module over fixed frames."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.transforms import get_module_scopes
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from frames import clipping, folding, masks, measures, regularizer, schedule, wrapped
from frames.arrays import as_activations
from frames.gradients import TaskLoss
from frames.kinds import KINDS, Frames, Kind
from frames.rotations import draw, in_frames, rotate
from frames.tensors import TensorTrain

SOWN = ("penalties", "intermediates")  # collections that keep a value for each frame


class FrameAverage(nn.Module):
    """The mean over r of Rᵣᵀ F(Rᵣx). The frames live in the "constants" collection.

    Every method passes the keywords that it does not know on to F, and `train` if F takes it.

    Attributes:
        layer: F, any module that keeps the width of its input.
        count: R, the number of frames.
        kind: the kind of frame.
        clip: limit each entry of the input to ±clip first. "relative" finds one for each example.
        spec: the form of `penalty`.
        dtype: of the output. None takes F's, or infers it from the input and F's parameters. The
            views are in bfloat16 if the output is, and otherwise in at least float32.
    """

    layer: nn.Module
    count: int = 4
    kind: Kind = "hadamard"
    clip: clipping.Limit = None
    spec: regularizer.Spec = regularizer.PRESETS["default"]
    dtype: DTypeLike | None = None

    def __call__(
        self, x: Float[ArrayLike, "*batch n"], *, train: bool = False, **keywords: Any
    ) -> Array:
        """Returns the mean output, `[*batch, n]`.

        With `train` and `spec.per_frame_loss`, it returns each frame's, `[count, *batch, n]`, for
        the rest of the model to treat as one more batch axis.
        """
        per_frame = self.spec.per_frame_loss and train
        dtype = wrapped.output_dtype(self.layer, x, self.dtype)
        clipped = as_activations(clipping.clip(x, self.clip), dtype)
        y = self._average(clipped, per_frame, keywords | {"train": train})
        return y.astype(wrapped.output_dtype(self.layer, x, self.dtype))

    def penalty(
        self,
        x: Float[ArrayLike, "*batch n"],
        *,
        task_loss: TaskLoss | None = None,
        output_gradient: Float[ArrayLike, "... n"] | None = None,
        mask: masks.Mask = None,
        key: PRNGKeyArray | None = None,
        state: schedule.State | None = regularizer.LEFT_OUT,
        axis_name: Hashable | None = None,
        call_keywords: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> tuple[Float[Array, ""], regularizer.Info]:
        """`frames.penalty` of this layer. `call_keywords` holds F's keywords whose names clash."""
        x, frames, keywords = self._prepare(x, mask, {**keywords, **(call_keywords or {})})
        return regularizer.penalty(
            {},
            x,
            self.spec,
            layer=self.layer,
            frames=frames,
            task_loss=task_loss,
            output_gradient=output_gradient,
            mask=mask,
            key=key,
            state=state,
            axis_name=axis_name,
            call_keywords=keywords,
        )

    def diagnostics(
        self,
        x: Float[ArrayLike, "*batch n"],
        key: PRNGKeyArray,
        *,
        task_loss: TaskLoss | None = None,
        output_gradient: Float[ArrayLike, "... n"] | None = None,
        mask: masks.Mask = None,
        call_keywords: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> dict[str, Array]:
        """`frames.diagnostics` of this layer. The keywords are as in `penalty`."""
        x, frames, keywords = self._prepare(x, mask, {**keywords, **(call_keywords or {})})
        return measures.diagnostics(
            functools.partial(wrapped.call_copy, self.layer, key, keywords),
            frames,
            x,
            key,
            self.spec,
            order=regularizer.order_of(self.layer),
            task_loss=task_loss,
            output_gradient=output_gradient,
            mask=mask,
        )

    def fold(self) -> tuple[nn.Module, dict[str, Any]]:
        """One module with no frames, and its variables, that give this layer's output."""
        folded, params = folding.fold(self.layer, self._frames())
        stored = jnp.result_type(*jax.tree.leaves(self.layer.variables["params"]))
        params = jax.tree.map(lambda weights: weights.astype(stored), params)
        folded = folded.clone(dtype=self.layer.dtype if self.dtype is None else self.dtype)
        if self.clip is not None:
            folded, params = folding.Clipped(folded, self.clip, parent=None), {"layers_1": params}
        return folded, {"params": params}

    @nn.compact
    def _average(self, x: Array, per_frame: bool, keywords: Mapping[str, Any]) -> Array:
        n, keywords = x.shape[-1], wrapped.keywords_for(self.layer, keywords)
        self.variable(
            "constants", "frames", lambda: draw(self.make_rng("params"), n, self.count, self.kind)
        )
        frames = self._frames()
        is_square = type(self.layer) is TensorTrain and self.layer.features == n
        if is_square and not (per_frame or keywords) and n * n <= self.count * x.size:
            # The matrix is smaller than the batch's views, so it is the cheaper one to rotate.
            dense, params = folding.fold(self.layer, frames)
            params = jax.tree.map(lambda weights: as_activations(weights, x.dtype), params)
            return jnp.asarray(dense.apply({"params": params}, x))
        over_frames = nn.vmap(
            lambda layer, view: _in_one_frame(layer, view, keywords),
            variable_axes={SOWN: 0, True: None},
            split_rngs={"params": False, True: True},
            axis_name="frames",
        )
        mapped = functools.partial(over_frames, self.layer)
        return in_frames(mapped, frames, rotate(frames, x), mean=not per_frame)

    def _prepare(self, x: ArrayLike, mask: masks.Mask, given: dict) -> tuple[Array, Frames, dict]:
        """F's input, frames and keywords. It makes the variables if no call has yet."""
        x = clipping.clip(masks.fill(jnp.asarray(x), mask), self.clip)
        keywords = {"train": False} | given
        if not self.has_variable("constants", "frames"):
            self._average(x, False, keywords)
        return x, self._frames(), keywords

    def _frames(self) -> Frames:
        frames = self.variables["constants"]["frames"]
        # A checkpoint restored with no target has a dictionary in its place.
        return KINDS[self.kind](**frames) if isinstance(frames, Mapping) else frames


def _in_one_frame(layer: nn.Module, view: Array, keywords: Mapping[str, Any]) -> Array:
    """F(view). The frames share one set of running statistics, so their updates are averaged."""
    scopes = get_module_scopes(layer)[0]
    before = {id(leaf): leaf for leaf in jax.tree.leaves([s.variables() for s in scopes])}

    def average(leaf: Any) -> Any:
        is_updated = id(leaf) not in before and jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)
        return jax.lax.pmean(leaf, "frames") if is_updated else leaf

    y = layer(view, **keywords)
    for scope in scopes:
        for collection, values in scope.mutable_variables().items():
            if collection not in SOWN and not layer.is_initializing():
                for name, value in jax.tree.map(average, values).items():
                    scope.put_variable(collection, name, value)
    return y
