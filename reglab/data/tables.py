"""A table's named columns of numbers or text."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reglab.base.errors import UsageError, suggest

PARQUET = (".parquet", ".pq")
GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."}  # among numbers and dates


class Column(NamedTuple):
    values: np.ndarray  # floats, with NaN for a gap; for text, they index `levels`
    kind: str = "number"  # or "text", or "date" in days since 1970
    levels: tuple[str, ...] = ()
    fault: tuple[int, str] | None = None  # a row and its fault, which matters only on use
    words: tuple[str, ...] = ()  # for a column of false and true, how it spells them

    def decoded(self, meanings: Any, gap: Any) -> np.ndarray:
        """For text: in each row, the meaning of its level."""
        return np.array([*meanings, gap])[np.nan_to_num(self.values, nan=-1).astype(int)]

    def as_numbers(self) -> "Column":
        """Codes such as 04 as numbers. Any other column stays as it is."""
        if not self.levels or not all(c.isdecimal() or c.lower() in GAPS for c in self.levels):
            return self
        numbers = [float(code) if code.isdecimal() else np.nan for code in self.levels]
        return Column(self.decoded(numbers, np.nan))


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
        for file, size in self.sizes.items():
            if row < size:
                return UsageError(f"{file}, column {name!r}, row {row + 1}: {cause}")
            row -= size
        raise IndexError(row)

    def column(self, name: str, role: str = "input") -> Column:
        if (column := self.columns.get(name)) is None:
            hint = "it is in data.drop" if name in self.header else suggest(name, self.header)
            hint += f" It has {listed(self.header)}" * hint.endswith("?")
            raise UsageError(f"{self.name} has no column {name!r}; {hint:.600}")
        if column.fault and role != "group":
            way_out = "add the column to data.categories" + " or data.drop" * (role == "input")
            raise self.error(name, column.fault[0], f"{column.fault[1]}. Correct it, or {way_out}")
        return column

    def targets(self, names: Sequence[str], *, as_numbers: bool = False) -> np.ndarray:
        """One column of labels, or any of numbers. Codes such as 04 are labels unless told."""
        if not names:
            raise UsageError(f"set data.target to a column of {self.name}: {listed(self.header)}")
        is_single, values = len(names) == 1, []
        for name in names:
            column = self.column(name, "target")
            column = column.as_numbers() if as_numbers or not is_single else column
            self._check_filled(name, column, "target")
            if column.levels and is_single:
                return column.decoded(column.levels, "")
            if column.levels:
                raise self.error(name, 0, "this is text, but several data.target must be numbers")
            values.append(column.values)
        y = values[0] if is_single else np.stack(values, axis=1)
        return y.astype(np.int64) if (y % 1 == 0).all() and abs(y).max() <= 2**53 else y

    def groups(self, name: str) -> np.ndarray:
        self._check_filled(name, column := self.column(name, "group"), "group")
        return np.unique(column.values, return_inverse=True)[1]

    def _check_filled(self, name: str, column: Column, role: str) -> None:
        if (gaps := np.flatnonzero(np.isnan(column.values))).size:
            cause = f"the {role} is missing; fill or remove such rows ({len(gaps)} in all)"
            raise self.error(name, int(gaps[0]), cause)


def listed(names: Sequence[str], most: int = 40) -> str:
    shown = ", ".join(f"{name:.80}" for name in names[:most])
    return shown + f" and {len(names) - most} more" * (len(names) > most)


def is_table(path: Path) -> bool:
    return path.name.lower().endswith((".csv", ".tsv", ".csv.gz", ".tsv.gz", *PARQUET))
