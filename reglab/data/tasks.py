"""Classification and regression: how targets are encoded, and how outputs are scored."""

import dataclasses
import logging

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from reglab.data.config import TaskName
from reglab.data.scaling import Scaling
from reglab.data.source import Source
from reglab.errors import UsageError


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Classification:
    """Output k is the logit of the k-th smallest label."""

    labels: tuple[float | str, ...]

    def __str__(self) -> str:
        return f"classification, {self.outputs} classes"

    @property
    def outputs(self) -> int:
        return len(self.labels)

    def describe(self) -> dict[str, list]:
        return {"labels": list(self.labels)}

    def encode(self, y: np.ndarray) -> Int[np.ndarray, " examples"]:
        y = _labels(y)
        if y.ndim > 1 or len(unknown := y[~np.isin(y, self.labels)]):
            found = f"rows of {y.shape[1]} numbers" if y.ndim > 1 else repr(unknown[0].item())
            raise ValueError(f"y must hold the labels that the run was trained on, but has {found}")
        return np.searchsorted(self.labels, y).astype(np.int32)

    def decode(self, logits: np.ndarray) -> np.ndarray:
        return np.array(self.labels)[logits.argmax(-1)]

    def loss(self, logits: Float[Array, "*batch classes"], y: Array) -> Float[Array, "*batch"]:
        y = jnp.broadcast_to(y, logits.shape[:-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, y)

    def scores(self, logits: Array, y: Array) -> dict[str, Array]:
        return {
            "loss": self.loss(logits, y),
            "accuracy": (logits.argmax(-1) == y).astype(logits.dtype),
        }


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Regression:
    """The model predicts scaled targets. `mse` is in the data's own units, and the loss is not."""

    scaling: Scaling

    def __str__(self) -> str:
        return f"regression, {self.outputs} output{'s' * (self.outputs > 1)}"

    @property
    def outputs(self) -> int:
        return len(self.scaling.mean)

    def describe(self) -> dict[str, list]:
        return {"mean": self.scaling.mean.tolist(), "std": self.scaling.std.tolist()}

    def encode(self, y: np.ndarray) -> Float[np.ndarray, "examples outputs"]:
        if y.size != len(y) * self.outputs:
            raise ValueError(f"y must have {self.outputs} targets an example, got shape {y.shape}")
        return self.scaling.apply(y)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        targets = outputs * self.scaling.std + self.scaling.mean
        return targets[:, 0] if self.outputs == 1 else targets

    def loss(self, outputs: Float[Array, "*batch outputs"], y: Array) -> Float[Array, "*batch"]:
        return ((outputs - y) ** 2).mean(-1)

    def scores(self, outputs: Array, y: Array) -> dict[str, Array]:
        return {
            "loss": self.loss(outputs, y),
            "mse": (((outputs - y) * self.scaling.std) ** 2).mean(-1),
        }


Task = Classification | Regression


def restore(description: dict[str, list]) -> Task:
    """The task whose `describe` gave this."""
    if "labels" in description:
        return Classification(tuple(description["labels"]))
    return Regression(Scaling(np.array(description["mean"]), np.array(description["std"])))


def infer(source: Source, task: TaskName) -> TaskName:
    """Resolves `auto`: text, one-hot rows and a few whole numbers are class labels."""
    y = _labels(source.y_train)
    is_text = y.dtype.kind == "U"
    if is_text != (source.y_test.dtype.kind in "US"):
        raise UsageError(f"{source.name}: one of y_train and y_test is text, and the other is not")
    if is_text and (task == "regression" or y.ndim > 1):
        raise UsageError(
            f"{source.name}: y_train is text, so it must be one class label an example"
        )
    if task != "auto":
        return task
    if y.ndim > 1 or (y.dtype.kind == "f" and (y != np.round(y)).any()):
        return "regression"
    distinct = len(np.unique(y))
    if is_text or distinct <= max(20, len(y) / 10):
        return "classification"
    if y.dtype.kind == "f":
        return "regression"
    raise UsageError(
        f"{source.name}: y_train has {distinct} distinct integers in {len(y)} examples, which "
        "could be classes or amounts; set data.task=classification or data.task=regression"
    )


def classification(source: Source) -> Classification:
    train, test = _labels(source.y_train), _labels(source.y_test)
    if train.ndim > 1 or test.ndim > 1:
        raise UsageError(f"{source.name}: classes need one label or a one-hot row for each example")
    if len(unseen := np.setdiff1d(test, train)):
        logging.getLogger(__name__).warning(
            "warning: y_test has labels that y_train lacks: %s", unseen[:10].tolist()
        )
    labels = np.union1d(train, test)
    if len(labels) < 2:
        raise UsageError(f"{source.name}: every example in y_train has the label {labels[0]}")
    return Classification(tuple(labels.tolist()))


def _labels(y: np.ndarray) -> np.ndarray:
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
