"""A list of blocks as one Flax module."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from reglab.base.errors import UsageError
from reglab.base.scaling import is_channels_first
from reglab.models.blocks.base import Block, Shape


class Stage(NamedTuple):
    """A block with its layer.

    Attributes:
        name: "model.N", the first part of the path of each of its variables and sites.
        given: the shape of an example as it arrives.
        taken: the shape in which the layer takes it.
        dtype: in which the layer takes it, unless that is as it arrives.
        moves_channels: whether it arrives with its channels first.
    """

    name: str
    block: Block
    layer: nn.Module
    given: Shape
    taken: Shape
    dtype: Any
    moves_channels: bool

    def receive(self, x: Array) -> Array:
        batch = x.shape[: x.ndim - len(self.given)]
        if self.moves_channels:
            x = jnp.moveaxis(x.reshape(*batch, self.taken[-1], -1), -2, -1)
        return x.reshape(*batch, *self.taken).astype(self.dtype or x.dtype)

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


def arrange(
    blocks: Sequence[Block], raw: Shape, outputs: Shape, dtype: Any
) -> tuple[tuple[Stage, ...], Shape]:
    """The stages, and the shape that the last gives. `outputs` has two axes for token ids."""
    first = next((block for block in blocks if block.takes != "any"), None)
    moves = first is not None and first.takes == "image" and is_channels_first(raw)
    given: Shape = (math.prod(raw),)
    stages: list[Stage] = []
    shape = first.view((*raw[1:], raw[0]) if moves else raw, is_raw=True) if first else given
    for index, block in enumerate(blocks):
        name, is_tokens = f"model.{index}", len(outputs) == 2
        takes_ids = not index and (is_tokens or block.takes == "ids")
        positions = shape[:-1] if is_tokens and block.takes == "vector" else ()  # as batch axes
        taken, own = block.view(shape[len(positions) :], False), jnp.int32 if takes_ids else dtype
        with block.blamed(name):
            if block.takes == "ids" and index:
                raise ValueError("it must be the first block")
            if takes_ids and block.takes not in ("ids", "example"):
                raise ValueError("tokens need an embed block first, as in the transformer config")
            if is_tokens and block.takes == "image" and getattr(block, "padding", "") != "causal":
                raise ValueError("it would see the tokens to predict; a conv needs padding: causal")
            layer, given = block.build(taken, outputs[-1]), given[len(positions) :]
            stages.append(Stage(name, block, layer, given, taken, own, moves and not index))
            shape = given = *positions, *block.output_shape(layer, taken, own)
    if shape != outputs if is_tokens else math.prod(shape) != outputs[0]:
        raise UsageError(
            f"{name} gives {' × '.join(map(str, shape or [1]))} outputs, but the data needs "
            f"{' × '.join(map(str, outputs))}: end the model with a block that omits features, "
            "such as {type: dense}"
        )
    return tuple(stages), shape
