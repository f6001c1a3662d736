"""The blocks that a model is listed from: the one place where a method meets the trainer."""

from typing import Annotated

from pydantic import Field

from reglab.blocks.base import Block, Penalized, Projection, Prunable, prunable
from reglab.blocks.framed import Frames, Tensor
from reglab.blocks.plain import Dense, Norm
from reglab.blocks.poisson import Gaussian, Poisson
from reglab.blocks.polynomial import Polynomial

AnyBlock = Annotated[
    Dense | Norm | Tensor | Frames | Polynomial | Poisson | Gaussian, Field(discriminator="type")
]

__all__ = ["AnyBlock", "Block", "Penalized", "Projection", "Prunable", "prunable"]
