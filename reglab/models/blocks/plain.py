"""Flax's own layers."""

from typing import Annotated, Any, Literal

import flax.linen as nn
from pydantic import Field

from reglab.base.devices import AXIS
from reglab.models.blocks.base import Block, Projection, Shape


class Dense(Projection):
    type: Literal["dense"]

    def build(self, shape: Shape, targets: int) -> nn.Module:
        return nn.Dense(self.features or targets)


class Norm(Block):
    takes, learns = "any", False
    type: Literal["norm"]
    kind: Literal["rms", "layer", "batch"] = "rms"
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9

    def build(self, shape: Shape, targets: int) -> nn.Module:
        if self.kind != "batch" and self.momentum != Norm.model_fields["momentum"].default:
            raise ValueError("momentum is for kind: batch")
        # The fast variance is E[x²] − E[x]², which cancels where the mean is large.
        if self.kind == "batch":
            return nn.BatchNorm(momentum=self.momentum, axis_name=AXIS, use_fast_variance=False)
        return nn.RMSNorm() if self.kind == "rms" else nn.LayerNorm(use_fast_variance=False)

    def keywords(self, layer: nn.Module, train: bool) -> dict[str, Any]:
        return {"use_running_average": not train} if self.kind == "batch" else {}


class Dropout(Block):
    takes, learns = "any", False
    type: Literal["dropout"]
    rate: Annotated[float, Field(ge=0, lt=1)] = 0.1

    def build(self, shape: Shape, targets: int) -> nn.Module:
        return nn.Dropout(self.rate)

    def keywords(self, layer: nn.Module, train: bool) -> dict[str, Any]:
        return {"deterministic": not train}
