"""Scores a model on held-out data."""

import functools
import math
import typing

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from reglab import hosts
from reglab.config import Config
from reglab.data import Dataset, Examples
from reglab.metrics import Row
from reglab.model import Model, Variables
from reglab.spikes import Place

LEAST_BATCH = 512
DIAGNOSED_EXAMPLES = 1024


class Evaluator:
    """Names each figure `split_name`. `examples` are the data set's, already on the devices."""

    def __init__(self, config: Config, dataset: Dataset, examples: Examples, model: Model) -> None:
        self.config, self.data, self.examples, self.model = config, dataset, examples, model
        self._key = jax.random.key(config.seed)
        self._score = jax.jit(self._score_batch, static_argnums=0, out_shardings=hosts.sharding())
        self._diagnose = jax.jit(self._diagnose_batch)

    def evaluate(self, variables: Variables, split: str) -> Row:
        """The scores and the methods' diagnostics. An empty split has none."""
        if not len(rows := self.data.splits[split]):
            return {}
        # As many from each split, so that they share one compilation.
        sizes = (len(self.data.splits[name]) for name in ("validation", "test"))
        sample = evenly_spaced(rows, min(DIAGNOSED_EXAMPLES, *filter(None, sizes)))
        diagnostics = jax.device_get(self._diagnose(variables, self.examples, sample, self._key))
        row = self._means(None, variables, rows, 0.0) | diagnostics
        return {f"{split}_{name}": float(value) for name, value in row.items()}

    def spike_tests(self, variables: Variables) -> Row:
        """`test_spike/place/size/score`, for each size in the config's `spikes`."""
        return {
            f"test_spike/{place}/{size:g}/{name}": value
            for place in typing.get_args(Place)
            for size in (self.config.spikes.sizes if self.config.spikes else ())
            for name, value in self._means(place, variables, self.data.splits["test"], size).items()
        }

    def _means(
        self, place: Place | None, variables: Variables, rows: np.ndarray, size: float
    ) -> Row:
        """Every row counts once: the repeats that fill the last batch are dropped."""
        batch = self.config.batch_size * math.ceil(LEAST_BATCH / self.config.batch_size)
        fixed = (place, variables, self.examples, self._key, size)
        batches = np.resize(rows, (math.ceil(len(rows) / batch), batch))
        parts = [jax.device_get(self._score(*fixed, part)) for part in batches]
        scores = jax.tree.map(lambda *values: np.concatenate(values)[: len(rows)], *parts)
        return {name: float(scores[name].mean(dtype=np.float64)) for name in scores}

    def _score_batch(
        self,
        place: Place | None,
        variables: Variables,
        examples: Examples,
        key: PRNGKeyArray,
        size: Array,
        rows: Int[Array, " batch"],
    ) -> dict[str, Array]:
        x, y = examples.take(jax.lax.with_sharding_constraint(rows, hosts.sharding(hosts.AXIS)))
        if place and self.config.spikes:
            key = jax.random.fold_in(key, rows[0])
            outputs = self.config.spikes.outputs(self.model, place, variables, x, key, size)
        else:
            outputs = self.model.activations(variables, x)[-1]
        return self.data.task.scores(outputs, y)

    def _diagnose_batch(
        self, variables: Variables, examples: Examples, rows: Array, key: PRNGKeyArray
    ) -> dict[str, Array]:
        x, y = examples.take(rows)
        return self.model.diagnostics(
            variables, x, functools.partial(self.data.task.loss, y=y), key
        )


def evenly_spaced(rows: Int[np.ndarray, " rows"], most: int) -> Int[np.ndarray, " sample"]:
    """At most `most` rows, spread out because a file may be sorted by label."""
    count = min(most, len(rows))
    return rows[np.arange(count) * len(rows) // count]
