"""Scores a model on held-out data."""

import functools
import math
import typing
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from reglab.base import devices
from reglab.base.scores import Row
from reglab.config.settings import Config
from reglab.data import Dataset, Examples
from reglab.evaluation.spikes import Place, SpikeConfig
from reglab.models.model import Model, Variables

LEAST_BATCH = 512
DIAGNOSED_EXAMPLES = 1024
TRAINING_EXAMPLES = 4096  # the most that the training split is scored on


class Evaluator:
    """Names each figure `split_name`. `examples` are the data set's, already on the devices."""

    def __init__(self, config: Config, dataset: Dataset, examples: Examples, model: Model) -> None:
        self.config, self.data, self.examples, self.model = config, dataset, examples, model
        self._key = jax.random.key(config.seed)

    def evaluate(self, variables: Variables, split: str) -> Row:
        """The scores and the methods' diagnostics. An empty split has none."""
        if not len(rows := self.data.splits[split]):
            return {}
        # As many from each split, so that they share one compilation.
        sizes = (len(self.data.splits[name]) for name in ("validation", "test"))
        sample = evenly_spaced(rows, min(DIAGNOSED_EXAMPLES, *filter(None, sizes)))
        diagnostics = _diagnose(self.model, variables, self.examples, sample, self._key)
        row = self._means(variables, rows) | diagnostics
        return {f"{split}_{name}": float(value) for name, value in row.items()}

    def closing(self, variables: Variables) -> Row:
        """The scores on the test and training splits, and the blocks' audits."""
        train = self._means(variables, evenly_spaced(self.data.splits["train"], TRAINING_EXAMPLES))
        audit = _audit(self.model, variables, jax.random.fold_in(self._key, 2**31))
        row = self.evaluate(variables, "test") | {f"train_{name}": v for name, v in train.items()}
        return row | {name: float(value) for name, value in audit.items()}

    def spike_tests(self, variables: Variables) -> Row:
        """`test_spike/place/size/score`, for each size in the config's `spikes`."""
        spikes, rows = self.config.spikes, self.data.splits["test"]
        return {
            f"test_spike/{place}/{size:g}/{name}": value
            for place in typing.get_args(Place)
            for size in (spikes.sizes if spikes else ())
            for name, value in self._means(variables, rows, spikes, place, size).items()
        }

    def _means(self, variables: Variables, rows: np.ndarray, *spike: Any) -> Row:
        """Every row counts once: the repeats that fill the last batch are dropped."""
        batch = self.config.batch_size * math.ceil(LEAST_BATCH / self.config.batch_size)
        parts = [
            jax.device_get(_score(self.model, variables, self.examples, part, self._key, *spike))
            for part in np.resize(rows, (math.ceil(len(rows) / batch), batch))
        ]
        scores = jax.tree.map(lambda *values: np.concatenate(values)[: len(rows)], *parts)
        return {name: float(scores[name].mean(dtype=np.float64)) for name in scores}


@functools.partial(jax.jit, static_argnames="place")
def _score(
    model: Model,
    variables: Variables,
    examples: Examples,
    rows: Int[Array, " batch"],
    key: PRNGKeyArray,
    spikes: SpikeConfig | None = None,
    place: Place = "inputs",
    size: float = 0.0,
) -> dict[str, Array]:
    x, y = examples.take(jax.lax.with_sharding_constraint(rows, devices.sharding(devices.AXIS)))
    if spikes is None:
        return examples.task.scores(model.activations(variables, x)[-1], y)
    key = jax.random.fold_in(key, rows[0])
    return examples.task.scores(spikes.outputs(model, place, variables, x, key, size), y)


@jax.jit
def _diagnose(
    model: Model, variables: Variables, examples: Examples, rows: Array, key: PRNGKeyArray
) -> dict[str, Array]:
    x, y = examples.take(rows)
    return model.diagnostics(variables, x, functools.partial(examples.task.loss, y=y), key)


_audit = jax.jit(Model.audit)


def evenly_spaced(rows: Int[np.ndarray, " rows"], most: int) -> Int[np.ndarray, " sample"]:
    """At most `most` rows, spread out because a file may be sorted by label."""
    count = min(most, len(rows))
    return rows[np.arange(count) * len(rows) // count]
