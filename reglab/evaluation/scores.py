"""Scores a model on held-out data."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Int, PRNGKeyArray

from reglab.base import devices
from reglab.base.scores import Row
from reglab.data import Dataset, Examples
from reglab.models.model import Model
from reglab.models.sites import Variables

BATCH = 512
DIAGNOSED_EXAMPLES = 1024
DIAGNOSED_NUMBERS = 2**22  # at the input of any one site, since they all go in one batch
TRAINING_EXAMPLES = 4096  # the most that the training split is scored on


def _plain(model: Model, variables: Variables, x: Array, key: PRNGKeyArray) -> Array:
    return model.outputs(variables, x)


PLAIN = Partial(_plain)


class Evaluator:
    """Names each figure `split_name`. `examples` are the data set's, already on the devices."""

    def __init__(
        self, model: Model, dataset: Dataset, examples: Examples, batch_size: int, seed: int
    ) -> None:
        self.model, self.data, self.examples = model, dataset, examples
        self._batch, self._key = batch_size * math.ceil(BATCH / batch_size), jax.random.key(seed)

    def evaluate(self, variables: Variables, split: str) -> Row:
        """The scores and the methods' diagnostics. An empty split has none."""
        if not len(rows := self.data.splits[split]):
            return {}
        # As many from each split, so that they share one compilation.
        sizes = filter(None, (len(self.data.splits[name]) for name in ("validation", "test")))
        widest = max((kind.size for kind in self.model.sites.values()), default=1)
        count = min(DIAGNOSED_EXAMPLES, max(DIAGNOSED_NUMBERS // widest, 2), *sizes)
        sample = evenly_spaced(rows, count)
        diagnostics = _diagnose(self.model, variables, self.examples, sample, self._key)
        row = self.means(variables, rows) | diagnostics
        return {f"{split}_{name}": float(value) for name, value in row.items()}

    def closing(self, variables: Variables) -> Row:
        """The scores on the test and training splits, and the blocks' audits."""
        train = self.means(variables, evenly_spaced(self.data.splits["train"], TRAINING_EXAMPLES))
        audit = _audit(self.model, variables, jax.random.fold_in(self._key, 2**31))
        row = self.evaluate(variables, "test") | {f"train_{name}": v for name, v in train.items()}
        return row | {name: float(value) for name, value in audit.items()}

    def means(self, variables: Variables, rows: np.ndarray, forward: Callable = PLAIN) -> Row:
        """Every row counts once: the repeats that fill the last batch are dropped.

        `forward` is a pytree that gives the outputs as `PLAIN` does, or with some change.
        """
        parts = [
            jax.device_get(_score(forward, self.model, variables, self.examples, part, self._key))
            for part in np.resize(rows, (math.ceil(len(rows) / self._batch), self._batch))
        ]
        scores = jax.tree.map(lambda *values: np.concatenate(values)[: len(rows)], *parts)
        return self.data.task.in_units(averages(scores))


@jax.jit
def _score(
    forward: Callable,
    model: Model,
    variables: Variables,
    examples: Examples,
    rows: Int[Array, " batch"],
    key: PRNGKeyArray,
) -> dict[str, Array]:
    x, y = examples.take(jax.lax.with_sharding_constraint(rows, devices.sharding(devices.AXIS)))
    return examples.task.scores(forward(model, variables, x, jax.random.fold_in(key, rows[0])), y)


@jax.jit
def _diagnose(
    model: Model, variables: Variables, examples: Examples, rows: Array, key: PRNGKeyArray
) -> dict[str, Array]:
    x, y = examples.take(rows)
    return model.diagnostics(variables, x, functools.partial(examples.task.loss, y=y), key)


_audit = jax.jit(Model.audit)


def averages(scores: dict[str, np.ndarray]) -> Row:
    return {name: float(values.mean(dtype=np.float64)) for name, values in scores.items()}


def evenly_spaced(rows: Int[np.ndarray, " rows"], most: int) -> Int[np.ndarray, " sample"]:
    """At most `most` rows, spread out because a file may be sorted by label."""
    count = min(most, len(rows))
    return rows[np.arange(count) * len(rows) // count]
