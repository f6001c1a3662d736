"""Averages a Flax module over fixed frames."""

import functools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from frames import folding, measures, regularizer
from frames.kinds import Frames, Kind
from frames.rotations import in_frames, rotate, sample
from frames.tensors import TensorTrain


class FrameAverage(nn.Module):
    """The mean over r of Rᵣᵀ F(Rᵣx). The frames live in the "constants" collection.

    Attributes:
        layer: F, any module that keeps the width of its input.
        count: R, the number of frames.
        kind: the kind of frame.
        clip: limit each entry of the input to ±clip first.
        spec: the form of `penalty`.
    """

    layer: nn.Module
    count: int = 4
    kind: Kind = "hadamard"
    clip: float | None = None
    spec: regularizer.Spec = regularizer.PRESETS["default"]

    @nn.compact
    def __call__(self, x: Float[Array, "*batch n"], *, train: bool = False) -> Array:
        """Returns the mean output, `[*batch, n]`.

        With `train` and `spec.per_frame_loss`, it returns each frame's, `[count, *batch, n]`, for
        the rest of the model to treat as one more batch axis.
        """
        x, n, per_frame = _clip(x, self.clip), x.shape[-1], train and self.spec.per_frame_loss
        frames = self.variable("constants", "frames", self._draw_frames, n).value
        is_square = type(self.layer) is TensorTrain and self.layer.features == n
        if is_square and not per_frame and n * n <= self.count * x.size:
            # The matrix is smaller than the batch's views, so it is the cheaper one to rotate.
            dense, params = folding.fold(self.layer, frames)
            return jnp.asarray(dense.apply({"params": params}, x))
        over_frames = nn.vmap(
            lambda layer, view: layer(view),
            variable_axes={"penalties": 0, True: None},
            split_rngs={"params": False, True: True},
        )
        outputs = in_frames(functools.partial(over_frames, self.layer), frames, rotate(frames, x))
        return outputs if per_frame else outputs.mean(0)

    def penalty(
        self, x: Float[Array, "*batch n"], **keywords: Any
    ) -> tuple[Float[Array, ""], regularizer.Info]:
        """`frames.penalty` with this layer's parameters, frames and spec."""
        keywords |= {"layer": self.layer, "frames": self._frames()}
        # From the layer itself: made in a compact method, it belongs to that method's module.
        params = {"layer": self.layer.variables.get("params", {})}
        return regularizer.penalty(params, _clip(x, self.clip), self.spec, **keywords)

    def diagnostics(
        self, x: Float[Array, "*batch n"], key: PRNGKeyArray, **keywords: Any
    ) -> dict[str, Array]:
        """`frames.diagnostics` of this layer."""
        params = self.layer.variables.get("params", {})
        keywords |= {"spec": self.spec, "order": regularizer.order_of(self.layer, params)}
        f = regularizer.as_function(self.layer, params, key)
        return measures.diagnostics(f, self._frames(), _clip(x, self.clip), key, **keywords)

    def fold(self) -> tuple[nn.Module, dict[str, Any]]:
        """One module with no frames, and its variables, that give this layer's output."""
        folded, params = folding.fold(self.layer, self._frames())
        if self.clip is not None:
            clip = functools.partial(_clip, limit=self.clip)
            folded, params = nn.Sequential((clip, folded), parent=None), {"layers_1": params}
        return folded, {"params": params}

    def _draw_frames(self, n: int) -> Frames:
        return sample(self.make_rng("params"), n, self.count, kind=self.kind)

    def _frames(self) -> Frames:
        return self.variables["constants"]["frames"]


def _clip(x: Array, limit: float | None) -> Array:
    if limit is not None and not limit > 0:
        raise ValueError(f"clip must be above 0, got {limit}")
    return x if limit is None else jnp.clip(x, -limit, limit)
