"""The blocks of `frames`."""

from typing import Annotated, Any, Literal, Self

import flax.linen as nn
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

import frames
from reglab.base.schema import Size, from_presets
from reglab.models.blocks.base import Block, Penalized, Place, Projection, Shape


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

    def build(self, shape: Shape, targets: int) -> nn.Module:
        return self.tensor_layer(shape[0], self.features or targets)


class Frames(Penalized, Factored):
    method = "frames"
    type: Literal["frames"]
    count: Size = 4
    kind: frames.Kind = "hadamard"
    clip: PositiveFloat | Literal["auto", "relative"] | None = "auto"
    weight: NonNegativeFloat = 0.01
    penalty: Annotated[frames.Spec | None, from_presets(frames.PRESETS)] = frames.Spec()

    def resolved(self, place: Place) -> Self:
        """A large entry in a table's own columns is data, and no spike."""
        if self.clip != "auto":
            return self
        sees_table = place.is_table and not place.follows_learning
        return self.model_copy(update={"clip": None if sees_table else "relative"})

    def build(self, shape: Shape, targets: int) -> nn.Module:
        layer, spec = self.tensor_layer(shape[0], shape[0]), self.penalty or frames.Spec()
        assert self.clip != "auto", "see `resolved`"
        return frames.FrameAverage(layer, self.count, self.kind, self.clip, spec)

    def keywords(self, layer: nn.Module, train: bool) -> dict[str, Any]:
        return {"train": True} if train else {}

    def for_prediction(self, layer: Any, rows: int) -> tuple[nn.Module, Any]:
        """A tensor train folds into N×N numbers, so only if the batch's views would hold more."""
        is_wide = self.layer == "tt" and layer.layer.features > self.count * rows
        return layer.unbind() if is_wide else layer.fold()
