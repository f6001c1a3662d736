"""A table's named columns of numbers or text."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reglab.base.errors import UsageError, suggest

PARQUET = (".parquet", ".pq")


class Column(NamedTuple):
    values: np.ndarray  # floats, with NaN for a gap; for text, they index `levels`
    kind: str = "number"  # or "text", or "date" in days since 1970
    levels: tuple[str, ...] = ()
    fault: tuple[int, str] | None = None  # a row and its fault, which matters only on use

    def decoded(self, meanings: Any, gap: Any) -> np.ndarray:
        """For text: in each row, the meaning of its level."""
        return np.array([*meanings, gap])[np.nan_to_num(self.values, nan=-1).astype(int)]


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    header: tuple[str, ...]
    columns: dict[str, Column]
    sizes: dict[str, int]  # the rows of each file

    def __len__(self) -> int:
        return sum(self.sizes.values())

    @property
    def text_columns(self) -> tuple[str, ...]:
        return tuple(name for name, column in self.columns.items() if column.kind == "text")

    def error(self, name: str, row: int, cause: str) -> UsageError:
        places = ((file, i + 1) for file, size in self.sizes.items() for i in range(size))
        file, row = next(itertools.islice(places, row, None))
        return UsageError(f"{file}, column {name!r}, row {row}: {cause}")

    def column(self, name: str, role: str = "input") -> Column:
        if (column := self.columns.get(name)) is None:
            hint = "it is in data.drop" if name in self.header else suggest(name, self.header)
            hint += f" It has {listed(self.header)}" * hint.endswith("?")
            raise UsageError(f"{self.name} has no column {name!r}; {hint:.600}")
        if column.fault and role != "group":
            way_out = "add the column to data.categories" + " or data.drop" * (role == "input")
            raise self.error(name, column.fault[0], f"{column.fault[1]}. Correct it, or {way_out}")
        if role != "input" and (gaps := np.flatnonzero(np.isnan(column.values))).size:
            cause = f"the {role} is missing; fill or remove such rows ({len(gaps)} in all)"
            raise self.error(name, int(gaps[0]), cause)
        return column

    def targets(self, names: Sequence[str]) -> np.ndarray:
        if not names:
            raise UsageError(f"set data.target to a column of {self.name}: {listed(self.header)}")
        first, *others = columns = [self.column(name, "target") for name in names]
        if first.levels and not others:
            return first.decoded(first.levels, "")
        if text := [name for name in names if name in self.text_columns]:
            raise self.error(text[0], 0, "this is text, but several data.target must be numbers")
        y = np.stack([column.values for column in columns], axis=1) if others else first.values
        return y.astype(np.int64) if (y % 1 == 0).all() and abs(y).max() <= 2**53 else y

    def groups(self, name: str) -> np.ndarray:
        return np.unique(self.column(name, "group").values, return_inverse=True)[1]


def listed(names: Sequence[str], most: int = 40) -> str:
    shown = ", ".join(f"{name:.80}" for name in names[:most])
    return shown + f" and {len(names) - most} more" * (len(names) > most)


def is_table(path: Path) -> bool:
    return path.name.lower().endswith((".csv", ".tsv", ".csv.gz", ".tsv.gz", *PARQUET))
