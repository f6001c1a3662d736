"""Chooses the rows that are held out, and the order of those that are trained on."""

import dataclasses
import functools
import math

import numpy as np
from jaxtyping import Int

from reglab.base.errors import UsageError
from reglab.base.text import warn
from reglab.data.config import DataConfig
from reglab.data.source import Source
from reglab.tasks import Tokens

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

    @functools.cached_property
    def _kept_before(self) -> Rows:
        return self.held - np.arange(len(self.held))


def split(
    source: Source, config: DataConfig, classes: np.ndarray | None, seed: int
) -> dict[str, Rows | Rest]:
    """Rows count through the source's training, test and validation examples in turn.

    The test rows do not depend on the seed, or a study would tune on them in its other runs.
    """
    rest = Rest(count := len(source.x_train), np.arange(0))
    most, splits = MOST_HELD if source.is_sampled else math.inf, {}
    is_many = source.is_sampled and count > MANY
    for name, own, share, entropy in (
        ("test", source.x_test, 0.2, [TEST]),
        ("validation", source.x_val, 0.1, [SPLIT, seed]),
    ):
        wanted, rng = getattr(config, name), np.random.default_rng(entropy)
        if own is not None:
            splits[name], count = count + np.arange(len(own)), count + len(own)
            if name == "test" and wanted != "auto" and not isinstance(source.known, Tokens):
                warn(f"{source.name} has test examples of its own, so data.test is not used")
            continue
        held = max(how_many(wanted, len(rest), share, most), name == "test")
        if held >= len(rest):
            raise UsageError(f"data.{name} leaves none of the {len(rest)} examples to train on")
        if config.split == "last" or not held:
            positions = np.arange(len(rest) - held, len(rest))
        elif source.groups is not None:
            positions = _whole_groups(source.groups[rest[np.arange(len(rest))]], held, rng)
        elif is_many:
            positions = _distinct(len(rest), held, rng)
        elif name == "test" and classes is not None:
            positions = _stratified(classes, held, rng)
        else:
            positions = rng.permutation(len(rest))[:held]
        splits[name] = rest[np.sort(positions)]
        rest = Rest(rest.count, np.union1d(rest.held, splits[name]))
    train = rest if is_many else rest[np.arange(len(rest))]
    return {"train": train, "validation": splits["validation"], "test": splits["test"]}


def how_many(wanted: float | str, count: float, share: float, most: float) -> int:
    """The examples that a key asks for, out of `count`. `auto` is `share`, up to `most`."""
    if isinstance(wanted, str):
        return round(min(share * count, most))
    return round(wanted * count if wanted < 1 else wanted)


def sample(rows: Rows | Rest, most: int) -> Rows:
    """At random, since the rows may have a period."""
    return rows[np.sort(_distinct(len(rows), min(most, len(rows)), np.random.default_rng(SAMPLE)))]


def shuffled(rows: Rows | Rest, seed: int, start: int, stop: int) -> Rows:
    """That stretch of the endless order. Each epoch is a new shuffle, and none drops a row."""
    count, parts = len(rows), []
    for epoch in range(start // count, (stop - 1) // count + 1):
        first, last = max(start - epoch * count, 0), min(stop - epoch * count, count)
        if isinstance(rows, Rest):
            from grain.experimental import index_shuffle  # slow to import

            key = int(np.random.SeedSequence([ORDER, seed, epoch]).generate_state(1)[0])
            parts.append(
                np.array([index_shuffle(k, count - 1, key, 8) for k in range(first, last)])
            )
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
