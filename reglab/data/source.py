"""What every reader returns."""

import contextlib
import dataclasses
import itertools
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping

import numpy as np

from reglab.base.errors import UsageError
from reglab.data.config import Standardize, TaskName

ARRAYS = ("x_train", "y_train", "x_test", "y_test")
VALIDATION = ("x_val", "y_val")
MAX_BYTES = 32 * 2**30  # unpacked; every device holds a copy


@dataclasses.dataclass(frozen=True)
class Source:
    """Raw examples, checked for consistency, and what `auto` should mean for them if known."""

    name: str
    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    task: TaskName = "auto"
    standardize: Standardize = "auto"
    x_val: np.ndarray | None = None
    y_val: np.ndarray | None = None

    def __post_init__(self) -> None:
        check_arrays(self.name, self.arrays())

    def arrays(self, role: str = "") -> dict[str, np.ndarray]:
        """All that it has, or those of x or of y: for training, testing and then validation."""
        names = ARRAYS if self.x_val is None else ARRAYS + VALIDATION
        return {name: getattr(self, name) for name in names if name.startswith(role)}


def check_arrays(source: str, arrays: Mapping[str, np.ndarray]) -> None:
    """Checks each array, and each pair that must agree."""
    for problem in _problems(arrays):
        raise UsageError(f"{source}: {problem}")


def check_size(source: object, size: int) -> None:
    if size > MAX_BYTES:
        raise UsageError(
            f"{source} holds {size / 2**30:,.1f} GiB, past the limit of {MAX_BYTES / 2**30:g}"
        )


@contextlib.contextmanager
def reading(name: object) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        EOFError,
        ValueError,
        zlib.error,
        zipfile.BadZipFile,
        tarfile.TarError,
    ) as error:
        raise UsageError(f"cannot read {name}: {error}") from error


def _problems(arrays: Mapping[str, np.ndarray]) -> Iterator[str]:
    for name, array in arrays.items():
        if not array.ndim or not array.size:
            yield f"{name} holds no examples (its shape is {array.shape})"
        if array.dtype.kind not in ("biuf" if name[0] == "x" else "biufUS"):
            advice = "; save times as .astype('int64')" * (array.dtype.kind in "mM")
            yield f"{name} must hold real numbers, but its type is {array.dtype}{advice}"
        if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
            row = np.unravel_index(finite.argmin(), array.shape)[0]
            yield f"{name} has NaN or infinity, first in example {row}"
    for (a, first), (b, second) in itertools.combinations(arrays.items(), 2):
        if a[1:] == b[1:] and len(first) != len(second):
            yield f"{a} has {len(first)} examples, but {b} has {len(second)}"
        if a[0] == b[0] and example_shape(first.shape[1:]) != example_shape(second.shape[1:]):
            yield f"{a} has shape {first.shape}, but {b} has {second.shape}"


def example_shape(shape: tuple[int, ...]) -> list[int]:
    """Without axes of length 1, which change nothing once an example is flattened."""
    return [n for n in shape if n > 1]
