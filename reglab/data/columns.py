"""Turns a table's columns into a model's inputs, in the way that the training rows decide."""

import dataclasses
import re
from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np

from reglab.base.errors import UsageError
from reglab.base.text import brief, warn
from reglab.data.tables import Column, Table, listed

MOST_CATEGORIES = 256
COUNTER = "a row counter"
FEW = 8  # rows, which may count up or all differ by chance
INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
ID = re.compile(r"(?i:(.*[\W_])?(id|index))|.*[a-z]I[dD]")
TIME = re.compile(r"(?i)(.*[\W_])?(t|time|year|month|week|day|hour|step|age)s?([\W_].*)?")


class Input(NamedTuple):
    column: str
    kind: str
    fill: float  # for text, an index of `levels`
    gaps: int
    levels: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Columns:
    inputs: tuple[Input, ...]
    left_out: tuple[str, ...]  # each with its reason

    @classmethod
    def fit(cls, table: Table, rows: np.ndarray, exclude: Collection[str]) -> Self:
        rows = np.arange(len(table))[rows]  # from a mask too
        columns = {name: table.column(name) for name in table.columns if name not in exclude}
        reasons = {name: _why_not(name, column, rows) for name, column in columns.items()}
        if all(reasons.values()):  # then a counter is what was measured
            reasons = {name: "" if why == COUNTER else why for name, why in reasons.items()}
        inputs = [_input(name, columns[name], rows) for name in columns if not reasons[name]]
        left_out = tuple(f"{name} ({reason})" for name, reason in reasons.items() if reason)
        if not inputs:
            raise UsageError(f"{table.name} has no inputs; left out: {listed(left_out) or 'none'}")
        return cls(tuple(inputs), left_out)

    @property
    def names(self) -> tuple[str, ...]:
        each = ([f"{i.column}={level}" for level in i.levels] or [i.column] for i in self.inputs)
        return tuple(name for names in each for name in names)

    @property
    def is_indicator(self) -> np.ndarray:
        return np.concatenate([[True] * len(i.levels) or [False] for i in self.inputs])

    @property
    def text_columns(self) -> tuple[str, ...]:
        return tuple(i.column for i in self.inputs if i.levels)

    @property
    def identifiers(self) -> list[str]:
        """The columns that were left out because they only say which row it is."""
        parts = (each.rpartition(" (") for each in self.left_out)
        return [name for name, _, why in parts if why[:-1] in ("an index", "identifiers", COUNTER)]

    def encode(self, table: Table) -> np.ndarray:
        return np.concatenate([_encode(i, table) for i in self.inputs], axis=1, dtype=np.float64)

    def describe(self) -> dict[str, Any]:
        inputs = [i._asdict() | {"levels": list(i.levels)} for i in self.inputs]
        return {"inputs": inputs, "left_out": list(self.left_out)}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        inputs = (Input(**i | {"levels": tuple(i["levels"])}) for i in saved["inputs"])
        return cls(tuple(inputs), tuple(saved["left_out"]))

    def report(self) -> list[str]:
        lines = {
            "numbers": [i.column for i in self.inputs if i.kind == "number"],
            "dates, as days since 1970": [i.column for i in self.inputs if i.kind == "date"],
            "categories": [f"{i.column} ({len(i.levels)})" for i in self.inputs if i.levels],
            "gaps filled": [
                f"{i.column} ({i.gaps} with {i.levels[int(i.fill)] if i.levels else f'{i.fill:g}'})"
                for i in self.inputs
                if i.gaps
            ],
            "left out": list(self.left_out),
        }
        return [f"{title}: {listed(names, 12)}" for title, names in lines.items() if names]


def _why_not(name: str, column: Column, rows: np.ndarray) -> str:
    values = column.values[rows]
    known = values[~np.isnan(values)]
    distinct = len(np.unique(known))
    if distinct < 2:
        return "constant" if distinct else "empty"
    if INDEX.fullmatch(name):
        return "an index"
    is_whole = column.kind != "date" and (known % 1 == 0).all()
    if is_whole and distinct == len(known) and ID.fullmatch(name):
        return "identifiers"
    if column.kind == "text":
        if distinct == len(known) >= FEW:
            return "identifiers"
        return f"over {MOST_CATEGORIES} categories" * (distinct > MOST_CATEGORIES)
    counts_up = is_whole and len(rows) >= FEW and np.ptp(values - rows) == 0
    return COUNTER if counts_up and not TIME.fullmatch(name) else ""


def _input(name: str, column: Column, rows: np.ndarray) -> Input:
    known = column.values[rows][~np.isnan(column.values[rows])]
    gaps = len(rows) - len(known)
    if column.kind != "text":
        return Input(name, column.kind, float(np.median(known)), gaps, ())
    codes, counts = np.unique(known.astype(int), return_counts=True)
    return Input(name, "text", int(counts.argmax()), gaps, tuple(column.levels[i] for i in codes))


def _encode(fitted: Input, table: Table) -> np.ndarray:
    column = table.column(fitted.column)
    column = column.as_numbers() if fitted.kind == "number" else column
    gaps = np.isnan(column.values)
    if column.kind != fitted.kind and not gaps.all():
        cause = f"this is of the kind {column.kind!r}, but in training it was {fitted.kind!r}"
        raise table.error(fitted.column, int(gaps.argmin()), cause)
    if not fitted.levels:
        return np.where(gaps, fitted.fill, column.values)[:, None]
    # A data frame may hold the code 01067 as a number.
    index = {_bare(level): i for i, level in enumerate(fitted.levels)}
    index |= {level: i for i, level in enumerate(fitted.levels)}
    codes = [index.get(level, index.get(_bare(level), -1)) for level in column.levels]
    if unseen := [level for level, code in zip(column.levels, codes, strict=True) if code < 0]:
        warn(f"{table.name}: training had no {fitted.column} in {brief(unseen)}; encoded as zeros")
    return column.decoded(codes, fitted.fill)[:, None] == np.arange(len(fitted.levels))


def _bare(level: str) -> str:
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", level)
