"""What a model asks of a block. A `layer` that is called is bound to its variables."""

import abc
import contextlib
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import NonNegativeFloat

from reglab.base.errors import UsageError
from reglab.base.schema import Section, Size
from reglab.models.sites import Variables

Shape = tuple[int, ...]  # of one example


class Place(NamedTuple):
    """Where a block sits, which decides what its `auto` keys mean.

    Attributes:
        follows_learning: whether a layer before it learns.
        is_table: whether the data's examples have a single axis.
        is_adaptive: whether the optimizer's steps are independent of the gradient's size.
        sample: some of the model's inputs, flattened.
    """

    follows_learning: bool
    is_table: bool
    is_adaptive: bool
    sample: Array


class SiteKind(NamedTuple):
    """A site's method, its layer's spec, and how many inputs it has for each example."""

    method: str
    spec: Any
    size: int


class Block(Section):
    """A Flax layer, then an activation.

    Attributes:
        takes: what each example is to it. A "vector" is flattened, and any axes before it are
            batch axes. An "image" has a channel axis. The others leave an example as it is: "ids"
            as integers, and for the model's input "any" lets the next block decide.
        learns: whether the blocks after it see learned features.
        unshaping: the keys that no compiled program depends on.
    """

    takes: ClassVar[Literal["vector", "image", "example", "ids", "any"]] = "vector"
    learns: ClassVar[bool] = True
    unshaping: ClassVar[set[str]] = {"weight", "weights"}
    type: str
    activation: Literal["identity", "relu", "gelu", "silu", "tanh", "sigmoid"] = "identity"

    @abc.abstractmethod
    def build(self, shape: Shape, targets: int) -> nn.Module:
        """The layer, given the shape of its input and the width of the model's output."""

    def resolved(self, place: Place) -> Self:
        """This block with a value for each `auto`."""
        return self

    def view(self, shape: Shape, is_raw: bool) -> Shape:
        """The shape in which it takes an example. `is_raw` if the data still has its own."""
        return (math.prod(shape),) if self.takes == "vector" else shape

    def output_shape(self, layer: nn.Module, shape: Shape, dtype: Any) -> Shape:
        if self.takes in ("vector", "any"):
            return *shape[:-1], getattr(layer, "features", shape[-1])
        x = jax.ShapeDtypeStruct((2, *shape), dtype or jnp.float32)
        y = jax.eval_shape(lambda x: self.init(layer, jax.random.key(0), x)[0], x)
        if not hasattr(y, "shape") or y.shape[:1] != (2,) or not y.size:
            given = jax.tree.map(np.shape, y)
            raise ValueError(f"it must give one array with a row for each of 2 examples: {given}")
        return y.shape[1:]

    def sites(self, layer: nn.Module, shape: Shape, dtype: Any) -> dict[str, SiteKind]:
        """The penalty sites in the layer, each by what follows the block's name in its own."""
        return {}

    def weight_of(self, site: str, method: str) -> float | None:
        """That of one of `sites`, or None if its penalty is off."""
        return None

    def identity(self) -> str:
        """Equal for blocks that can share their compilations."""
        return self.model_dump_json(exclude=self.unshaping)

    def keywords(self, layer: nn.Module, train: bool) -> dict[str, Any]:
        return {}

    def init(self, layer: nn.Module, key: PRNGKeyArray, x: Array) -> tuple[Any, Any]:
        """The layer's output in evaluation, and its variables."""
        return layer.init_with_output(key, x, **self.keywords(layer, train=False))

    def activate(self, x: Array) -> Array:
        return getattr(jax.nn, self.activation)(x)

    def diagnose(self, y: Array) -> dict[str, Array]:
        """Figures of a block that has no site, from its layer's output."""
        return {}

    def closing_audit(self, layer: Any, key: PRNGKeyArray) -> dict[str, Array]:
        """Figures of the weights that are too costly for each evaluation."""
        return {}

    def for_prediction(self, layer: Any, rows: int) -> tuple[nn.Module, Variables]:
        """A cheaper module, and its variables, for the same outputs on `rows` examples at once."""
        return layer.unbind()

    @contextlib.contextmanager
    def blamed(self, name: str) -> Iterator[None]:
        """Names the block if its layer refuses its settings."""
        try:
            yield
        except ValueError as error:
            raise UsageError(f"{name} ({self.type}): {error}") from error


class Projection(Block):
    """A block that chooses its width. The last one may leave it to the data."""

    features: Size | None = None


class Penalized(Block):
    """A block whose layer is one of `sites.LAYERS`."""

    method: ClassVar[str]
    weight: NonNegativeFloat
    penalty: Any

    def sites(self, layer: nn.Module, shape: Shape, dtype: Any) -> dict[str, SiteKind]:
        return {"": SiteKind(self.method, layer.spec, shape[0])}

    def weight_of(self, site: str, method: str) -> float | None:
        return None if self.penalty is None else self.weight

    def implied(self) -> dict[str, Any]:
        """The keys that keep the layer as its `penalty` shapes it, once that is taken away."""
        return {}
