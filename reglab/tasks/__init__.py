"""A task owns its loss, its scores, and the way back to the user's labels or units."""

import numpy as np

from reglab.base.scaling import Scaling
from reglab.tasks.classification import Classification
from reglab.tasks.regression import Regression

Task = Classification | Regression


def restore(description: dict[str, list]) -> Task:
    """The task whose `describe` gave this."""
    if "labels" in description:
        return Classification(tuple(description["labels"]))
    return Regression(Scaling(np.array(description["mean"]), np.array(description["std"])))
