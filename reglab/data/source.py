"""What every reader returns."""

import dataclasses

import numpy as np

from reglab.data.config import Standardize, TaskName
from reglab.errors import UsageError

ARRAYS = ("x_train", "y_train", "x_test", "y_test")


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

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise UsageError(f"{self.name}: {problem}")

    def _problem(self) -> str | None:
        arrays = {name: getattr(self, name) for name in ARRAYS}
        for name, array in arrays.items():
            if not array.ndim or not array.size:
                return f"{name} holds no examples (its shape is {array.shape})"
            if array.dtype.kind not in ("biuf" if name[0] == "x" else "biufUS"):
                return f"{name} must hold real numbers, but its type is {array.dtype}"
            if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
                row = np.unravel_index(finite.argmin(), array.shape)[0]
                return f"{name} has NaN or infinity, first in example {row}"
        for x, y in (("x_train", "y_train"), ("x_test", "y_test")):
            if len(arrays[x]) != len(arrays[y]):
                return f"{x} has {len(arrays[x])} examples, but {y} has {len(arrays[y])}"
        shapes = {name: [n for n in array.shape[1:] if n > 1] for name, array in arrays.items()}
        for train, test in (("x_train", "x_test"), ("y_train", "y_test")):
            if shapes[train] != shapes[test]:
                return (
                    f"{train} has shape {arrays[train].shape}, but {test} has {arrays[test].shape}"
                )
        return None
