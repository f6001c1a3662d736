"""`keep_best`: the variables of the step with the best validation score so far."""

import math
from typing import NamedTuple

import jax
import numpy as np

from reglab.base.errors import UsageError, suggest
from reglab.base.scores import Row
from reglab.models.sites import Variables
from reglab.tasks import higher_is_better


class Best(NamedTuple):
    step: int
    scores: Row
    variables: Variables


def check(metric: str, scores: Row) -> None:
    if metric not in scores:
        raise UsageError(f"keep_best: there is no metric {metric!r}; {suggest(metric, scores)}")


def better(metric: str, best: Best | None, candidate: Best) -> Best | None:
    """The earlier one wins a tie. A new winner is copied, since the next step reuses its memory."""
    sign = -1 if higher_is_better(metric) else 1
    if sign * candidate.scores[metric] < (sign * best.scores[metric] if best else math.inf):
        return candidate._replace(variables=jax.tree.map(np.array, candidate.variables))
    return best
