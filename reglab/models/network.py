"""A list of blocks as one Flax module."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from reglab.models.blocks.base import Block, Shape


class Stage(NamedTuple):
    """A block with its layer.

    Attributes:
        name: "model.N", the first part of the path of each of its variables and sites.
        given: the shape of an example as it arrives.
        taken: the shape in which the layer takes it.
        moves_channels: whether it arrives with its channels first.
    """

    name: str
    block: Block
    layer: nn.Module
    given: Shape
    taken: Shape
    moves_channels: bool = False

    def receive(self, x: Array) -> Array:
        batch = x.shape[: x.ndim - len(self.given)]
        if self.moves_channels:
            x = jnp.moveaxis(x.reshape(*batch, self.taken[-1], -1), -2, -1)
        return x.reshape(*batch, *self.taken)

    def call(self, layer: nn.Module, x: Array, train: bool) -> Array:
        """The output of the bound layer, before the activation."""
        x, keywords = self.receive(x), self.block.keywords(layer, train)
        batch = x.shape[: x.ndim - len(self.taken)]
        if self.block.takes == "vector" or len(batch) == 1:
            return layer(x, **keywords)
        y = layer(x.reshape(math.prod(batch), *self.taken), **keywords)
        return y.reshape(*batch, *y.shape[1:])


class Network(nn.Module):
    """Runs its stages in turn.

    In training a block may put a new axis in front, such as one for its frames. The blocks after it
    treat that as a batch axis, and the loss is averaged over it.
    """

    stages: tuple[Stage, ...]
    precision: str | None

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        for stage in self.stages:
            with stage.block.blamed(stage.name), jax.default_matmul_precision(self.precision):
                y = stage.call(stage.layer.copy(name=stage.name), x, train)
            if not train and self.is_mutable_collection("figures"):
                self.put_variable("figures", f"{stage.name}.", stage.block.diagnose(y))
            x = stage.block.activate(y)
        return x
