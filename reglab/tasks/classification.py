"""Classification: how labels are encoded, and how logits are scored."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy
from jaxtyping import Array, Float, Int

from reglab.tasks.base import Task


class Choice(Task):
    """A task whose outputs are logits."""

    rising = ("accuracy",)

    def probabilities(self, logits: Any) -> Any:
        return (scipy.special if isinstance(logits, np.ndarray) else jax.nn).softmax(logits, -1)

    def default_loss(self, logits: Float[Array, "*batch classes"], y: Array) -> Array:
        y = jnp.broadcast_to(y, logits.shape[:-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, y)

    def scores(self, logits: Array, y: Array) -> dict[str, Array]:
        is_right = (logits.argmax(-1) == y).astype(logits.dtype)
        accuracy = is_right.mean(-1) if self.takes_ids else is_right
        return {"loss": self.loss(logits, y), "accuracy": accuracy}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Classification(Choice):
    """Output k is the logit of the k-th smallest label. `words` spell False and True in a CSV."""

    labels: tuple[float | str, ...] = dataclasses.field(metadata={"static": True})
    words: tuple[str, ...] = dataclasses.field(default=(), metadata={"static": True})

    def __str__(self) -> str:
        return f"classification, {self.outputs} classes"

    @property
    def outputs(self) -> int:
        return len(self.labels)

    def describe(self) -> dict[str, list]:
        return {"labels": list(self.labels)} | ({"words": list(self.words)} if self.words else {})

    def encode(self, y: np.ndarray) -> Int[np.ndarray, " examples"]:
        y = as_labels(y)
        if y.ndim > 1 or len(unknown := y[~np.isin(y, self.labels)]):
            found = f"rows of {y.shape[1]} numbers" if y.ndim > 1 else repr(unknown[0].item())
            raise ValueError(f"y must hold the labels that the run was trained on, but has {found}")
        return np.searchsorted(self.labels, y).astype(np.int32)

    def decode(self, logits: np.ndarray) -> np.ndarray:
        return np.array(self.labels)[logits.argmax(-1)]


def as_labels(y: np.ndarray) -> np.ndarray:
    """One label an example from a column or from one-hot rows; any other table as it is."""
    y = y.reshape(len(y), -1)
    if y.dtype.kind == "S":
        y = np.strings.decode(y, "utf-8", "backslashreplace")
    if y.dtype.kind == "f":
        y = y.astype(np.float64)
    if y.shape[1] == 1:
        return y[:, 0]
    is_one_hot = ((y == 1).sum(1) == 1).all() and np.isin(y, (0, 1)).all()
    return y.argmax(1) if is_one_hot else y
