"""Splits, scales and orders the examples of a source."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from reglab import tasks
from reglab.base.digest import sha256
from reglab.base.errors import UsageError
from reglab.base.scaling import Scaling
from reglab.data import embedded, files, npz, scaling, targets
from reglab.data.config import DataConfig
from reglab.data.source import Source, check_arrays

TEACHER, SPLIT, ORDER = range(3)  # independent random streams from one seed


class Examples(NamedTuple):
    """Every split in one pair of arrays, which stay on the device.

    Bytes stay bytes, a quarter of their size as floats, and are scaled batch by batch.
    """

    x: Any
    y: Any
    scaling: Scaling
    task: tasks.Task

    def take(self, rows: Int[ArrayLike, " batch"]) -> tuple[Float[Array, "batch inputs"], Array]:
        x = self.x[rows].astype(np.float32)
        return (x - self.scaling.mean[None]) * (1 / self.scaling.std[None]), self.y[rows]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Examples, and the rows of the `train`, `validation` and `test` splits."""

    name: str
    input_shape: tuple[int, ...]
    examples: Examples
    splits: dict[str, Int[np.ndarray, " rows"]]
    scaling: Scaling
    sha256: str
    seed: int

    @property
    def task(self) -> tasks.Task:
        return self.examples.task

    @property
    def inputs(self) -> int:
        return self.examples.x.shape[1]

    def train_batches(self, start: int, stop: int, size: int) -> Int[np.ndarray, "steps size"]:
        """The rows of steps `start` to `stop`. Each epoch is a new shuffle, and none drops a row.

        They depend on the seed and the step alone, so a run's position in the data is its step.
        """
        rows = self.splits["train"]
        epochs = range(start * size // len(rows), (stop * size - 1) // len(rows) + 1)
        order = np.concatenate([_shuffle(self.seed, epoch, len(rows)) for epoch in epochs])
        skip = start * size % len(rows)
        return rows[order[skip : skip + (stop - start) * size]].reshape(-1, size)


def load(config: DataConfig, seed: int) -> Dataset:
    source = _source(config, seed)
    mode = source.standardize if config.standardize == "auto" else config.standardize
    splits = _split(source, config.validation, seed)
    train = splits["train"]

    task: tasks.Task
    if targets.infer(source, source.task if config.task == "auto" else config.task) == "regression":
        task = tasks.Regression(
            scaling.fit(source.y_train[train], "none" if mode == "none" else "columns")
        )
    else:
        task = targets.classification(source)
    y = np.concatenate([task.encode(part) for part in source.arrays("y").values()])

    inputs = scaling.fit(source.x_train[train], mode)
    parts = source.arrays("x").values()
    if all(part.dtype == np.uint8 for part in parts):
        examples = Examples(np.concatenate([p.reshape(len(p), -1) for p in parts]), y, inputs, task)
    else:
        x = np.concatenate([inputs.apply(part) for part in parts])
        examples = Examples(x, y, Scaling.identity(x.shape[1]), task)
    if not np.isfinite([examples.x.min(), examples.x.max(), y.min(), y.max()]).all():
        way_out = "set data.standardize=auto" if mode == "none" else "look for a stray value"
        raise UsageError(f"{source.name} has values too large for float32; {way_out}")
    digest = sha256(list(source.arrays().values()))
    return Dataset(source.name, source.x_train.shape[1:], examples, splits, inputs, digest, seed)


def load_test(config: DataConfig, seed: int) -> tuple[str, np.ndarray, np.ndarray | None]:
    """A source's name, and its raw test examples. An .npz file needs only a sound `x_test`."""
    if config.path and config.path.suffix.lower() == ".npz":
        x, y = npz.read_test(config.path)
        check_arrays(str(config.path), {"x_test": x})
        return str(config.path), x, y
    source = _source(config, seed)
    return source.name, source.x_test, source.y_test


def _source(config: DataConfig, seed: int) -> Source:
    if config.path:
        return files.read(config.path, own_validation=config.validation == "auto")
    if config.name == "digits":
        return embedded.digits()
    if config.name == "teacher":
        return embedded.teacher(config.teacher, np.random.default_rng([TEACHER, seed]))
    from reglab.data import catalog  # TFDS is slow to import

    return catalog.load(config)


def _split(source: Source, validation: float | str, seed: int) -> dict[str, np.ndarray]:
    count = len(source.x_train)
    test = count + np.arange(len(source.x_test))
    if source.x_val is not None:
        own = test[-1] + 1 + np.arange(len(source.x_val))
        return {"train": np.arange(count), "validation": own, "test": test}
    share = 0.1 if isinstance(validation, str) else validation
    held = round(share * count if share < 1 else share)
    if held >= count:
        raise UsageError(f"data.validation leaves none of the {count} examples to train on")
    order = np.random.default_rng([SPLIT, seed]).permutation(count)
    return {"train": np.sort(order[held:]), "validation": np.sort(order[:held]), "test": test}


@functools.lru_cache(maxsize=2)
def _shuffle(seed: int, epoch: int, count: int) -> Int[np.ndarray, " count"]:
    return np.random.default_rng([ORDER, seed, epoch]).permutation(count)
