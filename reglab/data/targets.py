"""Tells from a source's targets what its task is."""

import logging

import numpy as np

from reglab.base.errors import UsageError
from reglab.data.config import TaskName
from reglab.data.source import Source
from reglab.tasks.classification import Classification, as_labels


def infer(source: Source, task: TaskName) -> TaskName:
    """Resolves `auto`: text, one-hot rows and a few whole numbers are class labels."""
    y = as_labels(source.y_train)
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
    train, test = as_labels(source.y_train), as_labels(source.y_test)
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
