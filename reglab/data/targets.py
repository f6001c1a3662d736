"""Tells from a source's targets what its task is."""

import numpy as np

from reglab.base.errors import UsageError
from reglab.base.text import brief, warn
from reglab.data.config import TaskName
from reglab.data.source import Source
from reglab.data.tables import Table
from reglab.tasks.classification import Classification, as_labels

FEW = 10  # whole numbers that are taken for classes, whatever they are
AT_ONCE = 2**22  # targets


def classification_of(source: Source, task: TaskName) -> Classification | None:
    """The task, unless it is a regression, whose scaling waits for the split."""
    kind = _infer(source, source.task if task == "auto" else task)
    return _classification(source) if kind == "classification" else None


def _infer(source: Source, task: TaskName) -> TaskName:
    """Resolves `auto`: text and one-hot rows are classes, and fractions are amounts."""
    stride = 1 + len(source.y_train) // AT_ONCE * 2 if source.is_sampled else 1
    y = as_labels(source.y_train[::stride])
    is_text = y.dtype.kind == "U"
    for name, other in source.arrays("y").items():
        if is_text != (other.dtype.kind in "US"):
            raise UsageError(
                f"{source.name}: one of y_train and {name} is text, and the other is not"
            )
    if is_text and (task == "regression" or y.ndim > 1):
        raise UsageError(
            f"{source.name}: y_train is text, so it must be one class label an example"
        )
    if task != "auto":
        return task
    if is_text:
        return "classification"
    if y.dtype.kind == "f" and ((y != np.round(y)).any() or np.abs(y).max() > 2**53):
        return "regression"
    if y.ndim > 1:
        raise UsageError(
            f"{source.name}: y_train has {y.shape[1]} whole numbers an example, which could be "
            "tokens, labels or amounts. Set data.task=regression or data.task=tokens; "
            "classification takes one label or a one-hot row for each example"
        )
    return _of_whole_numbers(source.name, y, is_table=isinstance(source.x_train, Table))


def _of_whole_numbers(name: str, y: np.ndarray, is_table: bool) -> TaskName:
    """Classes recur, and many of them are numbered from 0 or 1 and are about equally common."""
    values, counts = np.unique(y, return_counts=True)
    distinct, is_float = len(values), y.dtype.kind == "f"
    is_numbered = values[0] in (0, 1) and values[-1] == int(values[0]) + distinct - 1
    recurs, is_common = distinct <= len(y) / 2, distinct <= max(20, len(y) / 10)
    if distinct <= 2 or (distinct <= FEW and (is_numbered or (recurs and not is_float))):
        return "classification"
    is_even = counts.min() >= counts.mean() / 5
    if is_numbered and is_even and recurs and is_common and (distinct <= 20 or not is_float):
        return "classification"
    if (is_float and not is_common) or not (is_numbered or recurs):
        return "regression"
    if not is_numbered and ((is_float and distinct > 20) or (is_table and not is_common)):
        return "regression"
    raise UsageError(
        f"{name}: the targets are {distinct} distinct whole numbers in {len(y)} examples, which "
        "could be classes or amounts; set data.task=classification or data.task=regression"
    )


def _classification(source: Source) -> Classification:
    def distinct(y: np.ndarray) -> np.ndarray:
        if (y := as_labels(y)).ndim > 1 or (y != y).any():
            raise UsageError(f"{source.name}: classes need one label or a one-hot row an example")
        return np.unique(y)

    parts = {
        name: np.concatenate([distinct(y[k : k + AT_ONCE]) for k in range(0, len(y), AT_ONCE)])
        for name, y in source.arrays("y").items()
    }
    for name, y in parts.items():
        if len(unseen := np.setdiff1d(y, parts["y_train"])):
            warn(f"{name} has labels that y_train lacks: {brief(unseen.tolist())}")
    labels = np.unique(np.concatenate(list(parts.values()))).tolist()
    if len(labels) < 2:
        raise UsageError(
            f"{source.name}: every example in y_train has the label {brief(labels[0])}"
        )
    if source.words and labels == [0, 1]:
        return Classification((False, True), source.words)
    return Classification(tuple(labels))
