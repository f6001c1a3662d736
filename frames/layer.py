"""Averages a Flax module over fixed frames."""

from typing import Any

import flax.linen as nn
from jaxtyping import Array, Float

from frames import regularizer
from frames.rotations import rotate, sample, unrotate


class FrameAverage(nn.Module):
    """The mean over r of Rᵣᵀ F(Rᵣx). The frames live in the "constants" collection.

    Attributes:
        layer: F, any module that keeps the width of its input.
        count: R, the number of frames.
        spec: the form of `penalty`.
    """

    layer: nn.Module
    count: int = 4
    spec: regularizer.Spec = regularizer.PRESETS["default"]

    @nn.compact
    def __call__(self, x: Float[Array, "*batch n"], *, train: bool = False) -> Array:
        """Returns the mean output, `[*batch, n]`.

        With `train` and `spec.per_frame_loss`, it returns each frame's, `[count, *batch, n]`, for
        the rest of the model to treat as one more batch axis.
        """
        frames = self.variable(
            "constants", "frames", lambda: sample(self.make_rng("params"), x.shape[-1], self.count)
        ).value
        over_frames = nn.vmap(
            lambda layer, view: layer(view),
            variable_axes={True: None},
            split_rngs={"params": False, True: True},
        )
        outputs = over_frames(self.layer, rotate(frames, x))
        if outputs.shape[1:] != x.shape:
            raise ValueError(f"layer must keep the shape {x.shape}, but gave {outputs.shape[1:]}")
        outputs = unrotate(frames, outputs)
        return outputs if train and self.spec.per_frame_loss else outputs.mean(0)

    def penalty(
        self, x: Float[Array, "*batch n"], **keywords: Any
    ) -> tuple[Float[Array, ""], regularizer.Info]:
        """`frames.penalty` with this layer's parameters, frames and spec."""
        layer, variables = self.layer.unbind()
        frames = self.variables["constants"]["frames"]
        return regularizer.penalty(
            variables.get("params", {}), x, self.spec, layer=layer, frames=frames, **keywords
        )
