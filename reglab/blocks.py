"""The blocks that a model is listed from: the one place where a method meets the trainer."""

import abc
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import flax.linen as nn
import jax
from jaxtyping import Array
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

import bhreg
import frames
import poissonrf
from reglab.schema import Section, from_presets


class Block(Section):
    """A Flax layer, then an activation."""

    type: str
    activation: Literal["identity", "relu", "gelu", "silu", "tanh", "sigmoid"] = "identity"

    @abc.abstractmethod
    def build(self, inputs: int, targets: int) -> nn.Module:
        """The layer, given the width of its input and that of the model's output."""

    def call(self, layer: nn.Module, x: Array, *, train: bool) -> Array:
        return layer(x)

    def activate(self, x: Array) -> Array:
        return getattr(jax.nn, self.activation)(x)


class Projection(Block):
    """A block that chooses its width. The last one may leave it to the data."""

    features: PositiveInt | None = None


class Penalized(Block):
    """A block whose layer has a `penalty` method. Its metrics are named `method/...`."""

    method: ClassVar[str]
    weight: NonNegativeFloat
    penalty: Any

    def penalize(
        self, layer: Any, x: Array, *, task_loss: Callable[[Array], Array], **keywords: Any
    ) -> tuple[Array, Any]:
        return layer.penalty(x, **keywords)


class Dense(Projection):
    type: Literal["dense"]

    def build(self, inputs: int, targets: int) -> nn.Module:
        return nn.Dense(self.features or targets)


class Norm(Block):
    type: Literal["norm"]
    kind: Literal["rms", "layer"] = "rms"

    def build(self, inputs: int, targets: int) -> nn.Module:
        return nn.RMSNorm() if self.kind == "rms" else nn.LayerNorm()


class Factored(Block):
    """The keys of a tensor layer."""

    layer: Literal["tt", "cp"] = "tt"
    rank: PositiveInt = 8
    cores: PositiveInt = 2
    order: Annotated[int, Field(ge=2)] = 3

    def tensor_layer(self, features: int) -> nn.Module:
        if self.layer == "tt":
            return frames.TensorTrain(features, self.rank, self.cores)
        return frames.Contraction(features, self.rank, self.order)


class Tensor(Factored, Projection):
    type: Literal["tensor"]

    def build(self, inputs: int, targets: int) -> nn.Module:
        return self.tensor_layer(self.features or targets)


class Frames(Penalized, Factored):
    method = "frames"
    type: Literal["frames"]
    count: PositiveInt = 4
    weight: NonNegativeFloat = 0.1
    penalty: Annotated[frames.Spec | None, from_presets(frames.PRESETS)] = frames.Spec()

    def build(self, inputs: int, targets: int) -> nn.Module:
        spec = self.penalty or frames.Spec()
        return frames.FrameAverage(self.tensor_layer(inputs), self.count, spec)

    def call(self, layer: nn.Module, x: Array, *, train: bool) -> Array:
        return layer(x, train=train)

    def penalize(self, layer: Any, x: Array, **keywords: Any) -> tuple[Array, Any]:
        return layer.penalty(x, **keywords)


class Polynomial(Penalized, Projection):
    method = "bh"
    type: Literal["polynomial"]
    degree: PositiveInt = 8
    support: PositiveInt = 2
    lower_degrees: bool = True
    normalize: bool = True
    weight: NonNegativeFloat = 0.001
    penalty: Annotated[bhreg.Spec | None, from_presets(bhreg.PRESETS)] = bhreg.Spec()

    def build(self, inputs: int, targets: int) -> nn.Module:
        basis = bhreg.full_basis(
            inputs, self.degree, self.support, lower_degrees=self.lower_degrees
        )
        spec = self.penalty or bhreg.Spec()
        return bhreg.Polynomial(basis, self.features or targets, self.normalize, spec)


class Poisson(Penalized, Projection):
    method = "poisson"
    type: Literal["poisson"]
    atoms: Annotated[int, Field(ge=2)] = 128
    active: PositiveFloat = 32.0
    weight: NonNegativeFloat = 0.01
    penalty: Annotated[poissonrf.Spec | None, from_presets(poissonrf.PRESETS)] = poissonrf.Spec()

    def build(self, inputs: int, targets: int) -> nn.Module:
        rates = poissonrf.equal_rates(self.atoms, self.active)
        spec = self.penalty or poissonrf.Spec()
        return poissonrf.PoissonFeatures(self.features or targets, rates, spec)


AnyBlock = Annotated[
    Dense | Norm | Tensor | Frames | Polynomial | Poisson, Field(discriminator="type")
]
