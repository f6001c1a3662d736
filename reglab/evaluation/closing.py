"""The steps that follow training, in their order."""

import re
from collections.abc import Iterable
from typing import Any

from reglab.base.scores import Row
from reglab.evaluation.pruning import Pruning
from reglab.evaluation.scores import Evaluator
from reglab.evaluation.spikes import Spikes
from reglab.evaluation.steps import Edit, Records, Step
from reglab.models.sites import Variables

STEPS: tuple[type[Step], ...] = (Pruning, Spikes)
EDITS = tuple(step for step in STEPS if issubclass(step, Edit))
KEYS = re.compile("|".join(step.keys for step in STEPS))


def asked_by(keys: Iterable[str]) -> list[type[Step]]:
    """The steps that these dotted keys set."""
    return [step for step in STEPS if any(re.fullmatch(step.keys, key) for key in keys)]


def close(
    steps: Iterable[Step], evaluator: Evaluator, variables: Variables, validation: Row
) -> tuple[dict[str, Any], dict[str, Records]]:
    """The final model's scores with the steps' figures, and each edit's records by file name.

    `validation` holds the scores of these variables, if the caller has them already.
    """
    scores = validation or evaluator.evaluate(variables, "validation")
    scores = scores | evaluator.closing(variables)
    figures: dict[str, Any] = {}
    files: dict[str, Records] = {}
    for step in steps:
        made: Records = {}
        if isinstance(step, Edit):
            made = files[step.file] = step.make(evaluator, variables)
            variables = step.apply(evaluator.model, variables, made)
            figures |= {step.before + name: value for name, value in scores.items()}
            scores = evaluator.evaluate(variables, "validation") | evaluator.closing(variables)
        figures |= step.figures(evaluator, variables, made)
    return scores | figures, files
