"""The blocks that a model is listed from: the one place where a method meets the trainer."""

from typing import Annotated

from pydantic import Field

from reglab.models.blocks.base import Block, Penalized, Place, Projection
from reglab.models.blocks.embed import Embed
from reglab.models.blocks.framed import Frames, Tensor
from reglab.models.blocks.images import Conv, Pool
from reglab.models.blocks.module import Module
from reglab.models.blocks.plain import Dense, Dropout, Norm
from reglab.models.blocks.poisson import Gaussian, Poisson
from reglab.models.blocks.polynomial import Polynomial

Plain = Dense | Norm | Dropout | Conv | Pool | Embed | Tensor | Gaussian
AnyBlock = Annotated[Plain | Frames | Polynomial | Poisson | Module, Field(discriminator="type")]

__all__ = ["AnyBlock", "Block", "Module", "Penalized", "Place", "Polynomial", "Projection"]
