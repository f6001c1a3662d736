"""Examples that are decoded when they are asked for, and the cache of those decoded once."""

import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import filelock
import numpy as np

from reglab.base.digest import json_sha256
from reglab.base.home import cache_folder
from reglab.base.progress import tracked

POOL = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))


@dataclasses.dataclass(frozen=True)
class Lazy:
    """As much of an array as a feed needs. Row k is `decode(items[k])`."""

    items: Sequence[Any] | np.ndarray
    decode: Callable[[Any], Any]
    example: tuple[int, ...]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.example

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        values = np.empty((len(rows), *self.example), self.dtype)

        def fill(start: int) -> None:
            for k in range(start, min(start + 16, len(rows))):
                values[k] = self.decode(self.items[int(rows[k])])

        starts = range(0, len(rows), 16)
        for _ in tracked(POOL.map(fill, starts), len(starts), f"Reading {len(rows):,} examples"):
            pass
        return values


def cached(name: Any, version: Any, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The arrays that `make` gives, which one process makes while any others wait."""
    folder = cache_folder() / "decoded" / json_sha256(name)[:16]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{json_sha256(version)[:16]}.npz"
    with filelock.FileLock(folder / "lock"):
        if not path.exists():
            for outdated in folder.glob("*.npz"):
                outdated.unlink()
            np.savez(partial := path.with_suffix(".partial.npz"), **make())
            partial.replace(path)
    with np.load(path) as arrays:
        return dict(arrays)
