"""What every reader returns."""

import contextlib
import dataclasses
import itertools
import math
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from reglab.base.errors import UsageError
from reglab.data.config import Standardize, TaskName
from reglab.tasks import Task

ARRAYS = ("x_train", "y_train", "x_test", "y_test", "x_val", "y_val")
SPLITS = {  # with their spellings, in the order in which their rows are counted
    "train": ("train", "training"),
    "test": ("test", "testing"),
    "val": ("val", "valid", "validation", "dev"),
}
MAX_BYTES = 32 * 2**30  # of what is read into memory
READ_ERRORS = (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


class Part(NamedTuple):
    """Raw examples to test or predict on, with their targets if those are known."""

    name: str
    x: Any
    y: Any


@dataclasses.dataclass(frozen=True)
class Source:
    """Raw examples: arrays, `Lazy` ones or a `Table`. Any split but the first may be missing.

    Attributes:
        task, standardize: what `auto` should mean, where the form of the data tells.
        known: the whole task, where the targets need not be read for it.
        groups: of the training examples, for `data.split`.
        files: that of each row, for a folder of images.
        words: how a table spells false and true, if those are its targets.
        digest: of what its examples are cut from, where a sample of them would miss an edit.
        is_sampled: whether it is read in parts, so that a sample must stand for it.
    """

    name: str
    x_train: Any
    y_train: Any = None  # until tokens are cut into examples
    x_test: Any = None
    y_test: Any = None
    task: TaskName = "auto"
    standardize: Standardize = "auto"
    x_val: Any = None
    y_val: Any = None
    known: Task | None = None
    groups: np.ndarray | None = None
    files: list[str] | None = None
    words: tuple[str, ...] = ()
    digest: str | None = None
    is_sampled: bool = False

    def arrays(self, role: str = "") -> dict[str, Any]:
        """All that it has by name, or only those of x or of y."""
        arrays = {name: getattr(self, name) for name in ARRAYS if name.startswith(role)}
        return {name: array for name, array in arrays.items() if array is not None}

    def pairs(self) -> dict[str, tuple[Any, Any]]:
        """The x and y of each split that it has."""
        pairs = {s: (getattr(self, f"x_{s}"), getattr(self, f"y_{s}")) for s in SPLITS}
        return {split: (x, y) for split, (x, y) in pairs.items() if x is not None}

    def take(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows count through the splits in turn, and these must all be in one."""
        for split, (x, y) in self.pairs().items():
            if rows[0] < len(x):
                x, y = x[rows], y[rows]
                if self.is_sampled:  # so it was not scanned at the start
                    _check_finite(self.name, f"x_{split}", x, rows)
                    _check_finite(self.name, f"y_{split}", y, rows)
                return x, y
            rows = rows - len(x)
        raise IndexError(rows[0])


def check_arrays(source: str, arrays: Mapping[str, Any], *, scan: bool = True) -> None:
    """Checks each array, and each pair that must agree. Without `scan`, no value is read."""
    arrays = {name: array for name, array in arrays.items() if hasattr(array, "dtype")}
    if problem := next(_problems(arrays), None):
        raise UsageError(f"{source}: {problem}")
    if scan:
        for name, array in arrays.items():
            _check_finite(source, name, array, range(len(array)))


def _check_finite(source: str, name: str, array: np.ndarray, rows: Any) -> None:
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        row = rows[np.unravel_index(finite.argmin(), array.shape)[0]]
        raise UsageError(f"{source}: {name} has NaN or infinity, as in example {row}")


def check_size(source: object, size: int) -> None:
    if size > MAX_BYTES:
        raise UsageError(
            f"{source} holds {size / 2**30:,.1f} GiB, past the limit of {MAX_BYTES / 2**30:g}"
        )


@contextlib.contextmanager
def blaming(cause: str) -> Iterator[None]:
    """Reports a bad file or a bad value as the user's mistake, after those words."""
    try:
        yield
    except READ_ERRORS as error:
        raise UsageError(f"{cause}: {error}") from error


def _problems(arrays: Mapping[str, Any]) -> Iterator[str]:
    for name, array in arrays.items():
        if not array.shape or not math.prod(array.shape):
            yield f"{name} holds no examples (its shape is {array.shape})"
        if array.dtype.kind not in ("biuf" if name[0] == "x" else "biufUS"):
            advice = "; save times as .astype('int64')" * (array.dtype.kind in "mM")
            yield f"{name} must hold real numbers, but its type is {array.dtype}{advice}"
    for (a, first), (b, second) in itertools.combinations(arrays.items(), 2):
        if a[1:] == b[1:] and len(first) != len(second):
            yield f"{a} has {len(first)} examples, but {b} has {len(second)}"
        if a[0] == b[0] and example_shape(first.shape[1:]) != example_shape(second.shape[1:]):
            yield f"{a} has shape {first.shape}, but {b} has {second.shape}"


def example_shape(shape: tuple[int, ...]) -> list[int]:
    """Without axes of length 1, which change nothing once an example is flattened."""
    return [n for n in shape if n > 1]
