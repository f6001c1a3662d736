"""The blocks that a model is listed from: the one place where a method meets the trainer."""

from typing import Annotated

from pydantic import Field

from reglab.models.blocks.base import Block, Penalized, Projection, Prunable, prunable
from reglab.models.blocks.framed import Frames, Tensor
from reglab.models.blocks.plain import Dense, Norm
from reglab.models.blocks.poisson import Gaussian, Poisson
from reglab.models.blocks.polynomial import Polynomial

AnyBlock = Annotated[
    Dense | Norm | Tensor | Frames | Polynomial | Poisson | Gaussian, Field(discriminator="type")
]

__all__ = ["AnyBlock", "Block", "Penalized", "Projection", "Prunable", "prunable"]
