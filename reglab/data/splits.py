"""Chooses the rows that are held out, and the order of those that are trained on."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from jaxtyping import Int

from reglab.base.errors import UsageError
from reglab.base.text import brief, warn
from reglab.data.config import DataConfig
from reglab.data.source import Source
from reglab.tasks import Classification, Task, Tokens

TEACHER, SPLIT, ORDER, TEST, SAMPLE = range(5)  # independent random streams from one seed
MANY = 2**22  # rows of a sampled source, past which nothing is kept for each
MOST_HELD = 2**15  # examples of a sampled source in a split that is cut by `auto`
Rows = Int[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class Rest:
    """The rows under `count` but for the sorted `held` ones, without listing them."""

    count: int
    held: Rows

    def __len__(self) -> int:
        return self.count - len(self.held)

    def __getitem__(self, positions: Rows) -> Rows:
        return positions + np.searchsorted(self._kept_before, positions, "right")

    def listed(self) -> Rows:
        return np.delete(np.arange(self.count), self.held)

    @functools.cached_property
    def _kept_before(self) -> Rows:
        return self.held - np.arange(len(self.held))


def split(source: Source, config: DataConfig, task: Task | None, seed: int) -> dict[str, Any]:
    """The rows of each split, which count through the source's own splits in turn.

    The test rows do not depend on the seed, or a study would tune on them in its other runs.
    """
    count, splits = len(source.x_train), {}
    rest, most = Rest(count, np.arange(0)), MOST_HELD if source.is_sampled else math.inf
    is_many, classes = source.is_sampled and count > MANY, None
    if isinstance(task, Classification) and source.x_test is None and not is_many:
        classes = task.encode(source.y_train[:])
    if source.x_test is not None and config.test != "auto" and not isinstance(task, Tokens):
        warn(f"{source.name} has test examples of its own, so data.test is not used")
    for name, own, share, rng in (
        ("test", source.x_test, 0.2, np.random.default_rng([TEST])),
        ("validation", source.x_val, 0.1, np.random.default_rng([SPLIT, seed])),
    ):
        if own is not None:
            splits[name] = count + np.arange(len(own))
            count += len(own)
            continue
        held = max(how_many(getattr(config, name), len(rest), share, most), name == "test")
        if held >= len(rest):
            raise UsageError(f"data.{name} leaves none of the {len(rest)} examples to train on")
        if config.split == "last" or not held:
            positions = np.arange(len(rest) - held, len(rest))
        elif source.groups is not None:
            positions = _whole_groups(source.groups[rest.listed()], held, rng)
        elif is_many:
            positions = _distinct(len(rest), held, rng)
        elif name == "test" and classes is not None:
            positions = _stratified(classes, held, rng)
        else:
            positions = rng.permutation(len(rest))[:held]
        splits[name] = rest[np.sort(positions)]
        rest = Rest(rest.count, np.union1d(rest.held, splits[name]))
    train: Any = rest if is_many else rest.listed()
    if classes is not None and len(lost := np.setdiff1d(classes, classes[train])):
        names = brief([task.labels[k] for k in lost])  # type: ignore[union-attr]
        warn(
            f"every example of {names} is held out, so the model cannot learn that; see data.split"
        )
    return {"train": train, "validation": splits["validation"], "test": splits["test"]}


def how_many(wanted: float | str, count: float, share: float, most: float) -> int:
    """The examples that a key asks for, out of `count`. `auto` is `share`, up to `most`."""
    if isinstance(wanted, str):
        return round(min(share * count, most))
    return round(wanted * count if wanted < 1 else wanted)


def sample(count: int, most: int) -> Rows:
    """Positions under `count`, at random since the rows may have a period."""
    return np.sort(_distinct(count, min(most, count), np.random.default_rng(SAMPLE)))


def shuffled(rows: Rows | Rest, seed: int, start: int, stop: int) -> Rows:
    """That stretch of the endless order. Each epoch is a new shuffle, and none drops a row."""
    count, parts = len(rows), []
    for epoch in range(start // count, (stop - 1) // count + 1):
        first, last = max(start - epoch * count, 0), min(stop - epoch * count, count)
        if isinstance(rows, Rest):
            from grain.experimental import index_shuffle  # slow to import

            key = int(np.random.SeedSequence([ORDER, seed, epoch]).generate_state(1)[0])
            order = [index_shuffle(k, count - 1, key, 8) for k in range(first, last)]
            parts.append(np.array(order))
        else:
            parts.append(_permutation(seed, epoch, count)[first:last])
    return rows[np.concatenate(parts)]


@functools.lru_cache(maxsize=2)
def _permutation(seed: int, epoch: int, count: int) -> Rows:
    return np.random.default_rng([ORDER, seed, epoch]).permutation(count)


def _distinct(count: int, size: int, rng: np.random.Generator) -> Rows:
    return rng.choice(count, size, replace=False, shuffle=False)


def _stratified(classes: np.ndarray, held: int, rng: np.random.Generator) -> Rows:
    order = rng.permutation(len(classes))
    by_class = order[np.argsort(classes[order], kind="stable")]
    return by_class[(2 * np.arange(held) + 1) * len(order) // (2 * held)]


def _whole_groups(groups: np.ndarray, held: int, rng: np.random.Generator) -> Rows:
    """At least one, and as many as come nearest to `held` rows."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise UsageError("data.split needs a group to train on, and one for each held-out split")
    order = rng.permutation(len(sizes))
    taken = 1 + np.abs(sizes[order].cumsum()[:-1] - held).argmin()
    return np.flatnonzero(np.isin(codes, order[:taken]))
