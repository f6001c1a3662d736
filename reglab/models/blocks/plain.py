"""Flax's own layers."""

from typing import Literal

import flax.linen as nn

from reglab.models.blocks.base import Block, Projection


class Dense(Projection):
    type: Literal["dense"]

    def build(self, inputs: int, targets: int) -> nn.Module:
        return nn.Dense(self.features or targets)


class Norm(Block):
    type: Literal["norm"]
    kind: Literal["rms", "layer"] = "rms"

    def build(self, inputs: int, targets: int) -> nn.Module:
        return nn.RMSNorm() if self.kind == "rms" else nn.LayerNorm()
