"""A task owns its loss, its scores, and the way back to the user's labels or units."""

import re

import numpy as np

from reglab.base.scaling import Scaling
from reglab.tasks.base import Task
from reglab.tasks.classification import Classification
from reglab.tasks.regression import Regression
from reglab.tasks.tokens import Tokens

__all__ = ["Classification", "Regression", "Task", "Tokens", "higher_is_better", "restore"]


def restore(description: dict) -> Task:
    """The task whose `describe` gave this."""
    if "vocabulary" in description:
        return Tokens(description["vocabulary"])
    if "labels" in description:
        return Classification(tuple(description["labels"]), tuple(description.get("words", ())))
    return Regression(Scaling(np.array(description["mean"]), np.array(description["std"])))


def higher_is_better(name: str) -> bool:
    """For a score on any split, such as `validation_accuracy`."""
    score = re.split("[_/]", name)[-1]
    return any(score in task.rising for task in (Classification, Regression))
