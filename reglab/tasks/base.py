"""What the trainer asks of a task."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Array, Float

from reglab.base.errors import UsageError
from reglab.base.scaling import Scaling
from reglab.base.scores import Row

Loss = Callable[[Array, Array], Array]


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """A pytree, so that runs on other data of the same shapes share their compilations.

    Attributes:
        rising: the scores for which higher is better.
        takes_ids: whether an example is a row of token ids, with outputs for each position.
        own_loss: the user's, in place of `default_loss`.
    """

    rising: ClassVar[tuple[str, ...]] = ()
    takes_ids: ClassVar[bool] = False
    own_loss: Loss | None = dataclasses.field(default=None, kw_only=True, metadata={"static": True})

    @property
    @abc.abstractmethod
    def outputs(self) -> int: ...

    @abc.abstractmethod
    def describe(self) -> dict:
        """What a checkpoint keeps of it."""

    @abc.abstractmethod
    def encode(self, y: np.ndarray) -> np.ndarray:
        """The targets that the loss takes, from those in the user's files."""

    @abc.abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """The user's labels or units, from the model's outputs."""

    @abc.abstractmethod
    def default_loss(self, outputs: Array, y: Array) -> Array: ...

    @abc.abstractmethod
    def scores(self, outputs: Array, y: Array) -> dict[str, Array]:
        """Each example's `loss` and other scores."""

    def inputs(self, x: np.ndarray, scaling: Scaling) -> np.ndarray:
        """What the model takes, from the examples in the user's files."""
        return scaling.apply(x)

    def probabilities(self, outputs: Any) -> Any:
        raise ValueError(f"only a classifier has probabilities, and this is {self}")

    def for_devices(self, own_loss: Loss | None = None) -> Self:
        """The task that scores in float32. `in_units` finishes the means of its scores."""
        return dataclasses.replace(self, own_loss=own_loss)

    def in_units(self, means: Row) -> Row:
        return means

    def loss(self, outputs: Float[Array, "*views batch outputs"], y: Array) -> Array:
        """The loss of each example, `[*views, batch]`."""
        if self.own_loss is None:
            return self.default_loss(outputs, y)
        if outputs.ndim > 2 + self.takes_ids:
            return jax.vmap(self.loss, (0, None))(outputs, y)
        losses = self.own_loss(outputs, y)
        shape = np.shape(losses)
        if shape not in (outputs.shape[:1], outputs.shape[:-1], outputs.shape):
            raise UsageError(
                f"loss must give one value for each example, but gave shape {shape} "
                f"for outputs of shape {outputs.shape} and targets of shape {y.shape}"
            )
        return losses.reshape(len(outputs), -1).mean(1)
