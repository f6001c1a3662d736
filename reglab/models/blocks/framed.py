"""The blocks of `frames`."""

from typing import Annotated, Any, Literal

import flax.linen as nn
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

import frames
from reglab.base.schema import Size, from_presets
from reglab.models.blocks.base import Block, Penalized, Projection, TaskLoss


class Factored(Block):
    """The keys of a tensor layer."""

    layer: Literal["tt", "cp"] = "tt"
    rank: Size = 8
    budget: PositiveInt | None = None
    cores: Annotated[int, Field(ge=2, le=16)] = 2
    order: Annotated[int, Field(ge=2, le=16)] = 3

    def tensor_layer(self, inputs: int, features: int) -> nn.Module:
        layer = (
            frames.TensorTrain(features, self.rank, self.cores)
            if self.layer == "tt"
            else frames.Contraction(features, self.rank, self.order)
        )
        if self.budget is None:
            return layer
        return layer.clone(rank=frames.rank_for_budget(layer, inputs, self.budget))


class Tensor(Factored, Projection):
    type: Literal["tensor"]

    def build(self, inputs: int, targets: int) -> nn.Module:
        return self.tensor_layer(inputs, self.features or targets)


class Frames(Penalized, Factored):
    method = "frames"
    type: Literal["frames"]
    count: Size = 4
    kind: frames.Kind = "hadamard"
    clip: PositiveFloat | None = None
    weight: NonNegativeFloat = 0.1
    penalty: Annotated[frames.Spec | None, from_presets(frames.PRESETS)] = frames.Spec()

    def build(self, inputs: int, targets: int) -> nn.Module:
        layer, spec = self.tensor_layer(inputs, inputs), self.penalty or frames.Spec()
        return frames.FrameAverage(layer, self.count, self.kind, self.clip, spec)

    def call(self, layer: nn.Module, x: Array, *, train: bool) -> Array:
        return layer(x, train=train)

    def penalize(self, layer: Any, x: Array, **keywords: Any) -> tuple[Array, Any]:
        return layer.penalty(x, **keywords)

    def diagnose(
        self, layer: Any, x: Array, key: PRNGKeyArray, task_loss: TaskLoss
    ) -> dict[str, Array]:
        return layer.diagnostics(x, key, task_loss=task_loss)

    def freeze(self, layer: Any) -> tuple[nn.Module, Any]:
        return layer.fold()
