"""What the trainer asks of a block. `layer` is always bound to its variables."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
from jaxtyping import Array, PRNGKeyArray
from pydantic import NonNegativeFloat, PositiveInt

from reglab.base.schema import Section, Size

TaskLoss = Callable[[Array], Array]  # from the layer's output to the loss of each example


class Block(Section):
    """A Flax layer, then an activation. Its metrics, if it has any, are named `method/...`."""

    method: ClassVar[str] = ""
    type: str
    activation: Literal["identity", "relu", "gelu", "silu", "tanh", "sigmoid"] = "identity"

    @abc.abstractmethod
    def build(self, inputs: int, targets: int) -> nn.Module:
        """The layer, given the width of its input and that of the model's output."""

    def call(self, layer: nn.Module, x: Array, *, train: bool) -> Array:
        return layer(x)

    def activate(self, x: Array) -> Array:
        return getattr(jax.nn, self.activation)(x)

    def diagnose(
        self, layer: Any, x: Array, key: PRNGKeyArray, task_loss: TaskLoss
    ) -> dict[str, Array]:
        """Statistics too costly for every step, which each evaluation computes."""
        return {}

    def closing_audit(self, layer: Any, key: PRNGKeyArray) -> dict[str, Array]:
        """Statistics of the weights that are too costly even for each evaluation."""
        return {}

    def freeze(self, layer: Any) -> tuple[nn.Module, Any]:
        """A module and its variables that give the layer's output, for prediction alone."""
        return layer.unbind()


class Projection(Block):
    """A block that chooses its width. The last one may leave it to the data."""

    features: Size | None = None


class Penalized(Block):
    """A block whose layer has the methods `penalty` and `diagnostics`."""

    weight: NonNegativeFloat
    penalty: Any

    def penalize(
        self, layer: Any, x: Array, *, task_loss: TaskLoss, **keywords: Any
    ) -> tuple[Array, Any]:
        return layer.penalty(x, **keywords)

    def diagnose(
        self, layer: Any, x: Array, key: PRNGKeyArray, task_loss: TaskLoss
    ) -> dict[str, Array]:
        return layer.diagnostics(x, key)


class Prunable(Block):
    """A block that can be cut down to at most `prune` terms once training ends."""

    prune: PositiveInt | None = None

    @abc.abstractmethod
    def fit_pruned(self, layer: Any, train: Any, validation: Any, loss: Callable) -> dict[str, Any]:
        """A JSON record of the smaller layer. A split is the layer's inputs and the targets."""

    @abc.abstractmethod
    def pruned_params(self, layer: Any, record: dict[str, Any]) -> Any:
        """The layer's parameters, with zeros for what was cut."""


def prunable(blocks: Sequence[Block]) -> dict[int, Prunable]:
    """Those whose `prune` is set, by position."""
    return {
        i: block for i, block in enumerate(blocks) if isinstance(block, Prunable) and block.prune
    }
