"""Scores a model on held-out data."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Int, PRNGKeyArray

from reglab.base import compiling, devices
from reglab.base.scores import Row
from reglab.base.text import warn
from reglab.data import Batch, Dataset, Examples
from reglab.data.feed import read_ahead
from reglab.data.splits import Rest, Rows
from reglab.models.model import Model
from reglab.models.sites import Variables

BATCH = 512
DIAGNOSED_EXAMPLES = 1024
DIAGNOSED_NUMBERS = 2**22  # at the input of any one site, since they all go in one batch
TRAINING_EXAMPLES, TRAINING_NUMBERS = 4096, 2**24  # the most that the training split is scored on


def _plain(model: Model, variables: Variables, x: Array, key: PRNGKeyArray) -> Array:
    return model.outputs(variables, x)


PLAIN = Partial(_plain)


class Evaluator:
    """Names each figure `split_name`. `examples` are the data set's, already on the devices.

    The processes share the work, so all of them must make the same calls.
    """

    def __init__(
        self, model: Model, dataset: Dataset, examples: Examples, batch_size: int, seed: int
    ) -> None:
        self.model, self.data, self.examples = model, dataset, examples
        self._positions = dataset.input_shape[0] if dataset.task.takes_ids else 1
        self._batch = batch_size * math.ceil(BATCH / batch_size / self._positions)
        self._key = jax.random.key(seed)

    def training_sample(self) -> Int[np.ndarray, " sample"]:
        most = np.clip(TRAINING_NUMBERS // self.data.example_numbers, 2, TRAINING_EXAMPLES)
        return evenly_spaced(self.data.splits["train"], most)

    def evaluate(self, variables: Variables, split: str) -> Row:
        """The scores and the methods' diagnostics. An empty split has none."""
        if not len(rows := self.data.splits[split]):
            return {}
        # As many from each split, so that they share one compilation.
        sizes = filter(None, (len(self.data.splits[name]) for name in ("validation", "test")))
        widest = max((kind.size for kind in self.model.sites.values()), default=1)
        most = min(DIAGNOSED_EXAMPLES // self._positions, DIAGNOSED_NUMBERS // widest)
        sample = self.data.batch(evenly_spaced(rows, min(max(most, 2), *sizes)))
        diagnostics = _diagnose(self.model, variables, self.examples, sample, self._key)
        row = self.means(variables, rows) | diagnostics
        return {f"{split}_{name}": float(value) for name, value in row.items()}

    def closing(self, variables: Variables) -> Row:
        """The scores on the test and training splits, and the blocks' audits."""
        train = self.means(variables, rows := self.training_sample())
        audit = _audit(self.model, variables, jax.random.fold_in(self._key, 2**31))
        if self._positions > 1 and _looks_ahead(self.model, variables, self.data.take(rows[:2])[0]):
            warn("the model's outputs depend on later tokens, so its scores mean nothing")
        row = self.evaluate(variables, "test") | {f"train_{name}": v for name, v in train.items()}
        return row | {name: float(value) for name, value in audit.items()}

    def means(self, variables: Variables, rows: np.ndarray, forward: Callable = PLAIN) -> Row:
        """Every row counts once: the repeats that fill the last batches are dropped.

        `forward` is a pytree that gives the outputs as `PLAIN` does, or with some change.
        """
        size, processes = self._batch, jax.process_count()
        parts = np.resize(rows, (processes * math.ceil(len(rows) / size / processes), size))
        own, sums = range(jax.process_index(), len(parts), processes), []
        batches = read_ahead(self.data, size * processes, lambda k: self.data.batch(parts[k]), own)
        for k, batch in zip(own, batches, strict=True):
            key = self._key, np.uint32(parts[k, 0] % 2**32)
            scores = _score(forward, self.model, variables, self.examples, batch, key)
            count = max(len(rows) - k * size, 0)
            sums.append([np.asarray(each)[:count].sum(dtype=float) for each in scores.values()])
        means = devices.sum_over_processes(np.sum(sums, 0)) / len(rows)
        return self.data.task.in_units(dict(zip(scores, means.tolist(), strict=True)))


@jax.jit
def _score(
    forward: Callable,
    model: Model,
    variables: Variables,
    examples: Examples,
    batch: Batch,
    key: tuple[PRNGKeyArray, Array],
) -> dict[str, Array]:
    x, y = examples.take(jax.lax.with_sharding_constraint(batch, devices.sharding(devices.AXIS)))
    return examples.task.scores(forward(model, variables, x, jax.random.fold_in(*key)), y)


@jax.jit
def _diagnose(
    model: Model, variables: Variables, examples: Examples, batch: Batch, key: PRNGKeyArray
) -> dict[str, Array]:
    x, y = examples.take(batch)
    return model.diagnostics(variables, x, functools.partial(examples.task.loss, y=y), key)


@functools.partial(jax.jit, compiler_options=compiling.QUICKLY)
def _looks_ahead(model: Model, variables: Variables, ids: Int[Array, "batch positions"]) -> Array:
    half = ids.shape[1] // 2
    other = ids.at[:, half:].set(ids[:, half:] == 0)
    first, second = (model.outputs(variables, x)[:, :half] for x in (ids, other))
    return abs(first - second).max() > 0.02 * abs(first).max()


_audit = jax.jit(Model.audit)


def evenly_spaced(rows: Rows | Rest, most: int) -> Int[np.ndarray, " sample"]:
    """At most `most` rows, spread out because a file may be sorted by label."""
    count = min(most, len(rows))
    return rows[np.arange(count) * len(rows) // count]
