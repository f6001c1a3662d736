"""A source once it is split, scaled and encoded."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from reglab import tasks
from reglab.base.digest import sha256
from reglab.base.errors import UsageError
from reglab.base.scaling import Scaling
from reglab.data import readers, scaling, splits, tables, targets
from reglab.data.columns import Columns
from reglab.data.config import LARGE, DataConfig
from reglab.data.source import Source, blaming, check_arrays, check_size

Batch = Int[ArrayLike, "*batch"] | tuple[Any, Any]  # rows of `Examples`, or x and y themselves
SAMPLE_EXAMPLES, SAMPLE_BYTES = 8192, 2**26  # for the statistics of a sampled source
FINGERPRINTED = 1024  # rows of each of its arrays


class Examples(NamedTuple):
    """What the devices keep of the data: every split in one pair of arrays, unless it streams.

    Bytes stay bytes, a quarter of their size as floats, and are scaled batch by batch.
    """

    x: Any
    y: Any
    scaling: Scaling | None
    task: tasks.Task

    def take(self, batch: Batch) -> tuple[Float[Array, "batch inputs"], Array]:
        x, y = batch if isinstance(batch, tuple) else (self.x[batch], self.y[batch])
        if self.scaling:
            x = (x.astype(np.float32) - self.scaling.mean[None]) * (1 / self.scaling.std[None])
        return x, y


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A source, with the rows of its `train`, `validation` and `test` splits.

    Attributes:
        columns: how a table's columns became the inputs.
        streams: whether batches are read as they are needed, and not kept on the devices.
    """

    source: Source
    splits: dict[str, Any]
    task: tasks.Task
    scaling: Scaling
    columns: Columns | None
    streams: bool
    seed: int

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.source.x_train.shape[1:]

    @property
    def example_numbers(self) -> int:
        """How many numbers an example takes: its inputs, or a sequence's logits."""
        return math.prod(self.input_shape) * (self.task.outputs if self.task.takes_ids else 1)

    @functools.cached_property
    def sha256(self) -> str:
        source, arrays = self.source, list(self.source.arrays().values())
        if source.is_sampled:
            arrays = [(np.array(len(a)), a[splits.sample(len(a), FINGERPRINTED)]) for a in arrays]
        names = source.digest or (self.columns and self.columns.names)
        return sha256([arrays, source.groups, names and np.array(names)])

    @functools.cached_property
    def examples(self) -> Examples:
        x = y = None
        if not self.streams:
            pairs = [self._prepare(x[:], y[:]) for x, y in self.source.pairs().values()]
            x, y = map(np.concatenate, zip(*pairs, strict=True))
        return Examples(x, y, self.scaling if self._is_bytes else None, self.task)

    def train_batches(self, start: int, stop: int, size: int) -> Int[np.ndarray, "steps size"]:
        """The rows of steps `start` to `stop`, which depend on the seed and the step alone."""
        rows = splits.shuffled(self.splits["train"], self.seed, start * size, stop * size)
        return rows.reshape(-1, size)

    def batch(self, rows: Int[np.ndarray, "*batch"]) -> Batch:
        """What `Examples.take` needs for these rows, which are all of one split."""
        if not self.streams:
            return rows.astype(np.int32)
        x, y = self._prepare(*self.source.take(rows.ravel()))
        return x.reshape(*rows.shape, -1), y.reshape(*rows.shape, *y.shape[1:])

    def take(self, rows: Int[np.ndarray, " batch"]) -> tuple[Any, Any]:
        """The model's inputs and the loss's targets, on the host."""
        return self.examples.take(self.batch(rows))

    @functools.cached_property
    def _is_bytes(self) -> bool:
        is_bytes = all(x.dtype == np.uint8 for x, _ in self.source.pairs().values())
        return is_bytes and not self.task.takes_ids

    def _prepare(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with blaming(self.source.name):
            y = self.task.encode(y)
            x = x.reshape(len(x), -1) if self._is_bytes else self.task.inputs(x, self.scaling)
        if not np.isfinite([x.min(), x.max(), y.min(), y.max()]).all():
            is_raw = (self.scaling.std == 1).all() and not self.scaling.mean.any()
            way_out = "set data.standardize=auto" if is_raw else "look for a stray value"
            raise UsageError(
                f"{self.source.name} has NaN, or values too large for float32; {way_out}"
            )
        return x, y


def load(config: DataConfig, seed: int) -> Dataset:
    source = readers.read(config, seed)
    check_arrays(source.name, source.arrays(), scan=not source.is_sampled)
    task = source.known or targets.classification_of(source, config.task)
    rows, columns = splits.split(source, config, task, seed), None
    if isinstance(table := source.x_train, tables.Table):
        columns = Columns.fit(table, rows["train"], {*config.target, *config.drop, config.group})
        source = _encoded(source, columns)
    streams = bool(task and task.takes_ids) or _streams(source, config)

    x, y = source.take(_measured(source, rows["train"], config))
    mode = source.standardize if config.standardize == "auto" else config.standardize
    task = task or tasks.Regression(scaling.fit(y, "none" if mode == "none" else "columns"))
    inputs = scaling.fit(x, "none" if task.takes_ids else mode)
    if columns and mode == "columns":  # or a rare category would be a large input
        inputs.std[columns.is_indicator] = 1
    dataset = Dataset(source, rows, task, inputs, columns, streams, seed)
    dataset.examples  # noqa: B018, so that any bad value is refused now
    return dataset


def _encoded(source: Source, columns: Columns) -> Source:
    given = source.arrays("x")
    check_size(f"{source.name} as numbers", 8 * len(columns.names) * sum(map(len, given.values())))
    arrays: dict[str, Any] = {name: columns.encode(table) for name, table in given.items()}
    return dataclasses.replace(source, **arrays)


def _streams(source: Source, config: DataConfig) -> bool:
    size = sum(x.nbytes for x in source.arrays("x").values())
    if config.stream is False:
        check_size(f"{source.name}, with data.stream=false,", size)
    return source.is_sampled or size > 4 * LARGE if config.stream == "auto" else config.stream


def _measured(source: Source, train: Any, config: DataConfig) -> splits.Rows:
    """The training rows that the scaling is fitted on."""
    if not source.is_sampled:
        return train
    fitting = SAMPLE_BYTES * len(source.x_train) // source.x_train.nbytes
    most = (
        np.clip(fitting, 64, SAMPLE_EXAMPLES) if isinstance(config.sample, str) else config.sample
    )
    return train[splits.sample(len(train), most)]
