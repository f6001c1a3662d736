"""Tells whether a column's cells are numbers, dates or text, and converts them."""

import re
from collections.abc import Collection
from datetime import UTC, datetime
from functools import partial

import numpy as np
import polars as pl

from reglab.base.text import brief
from reglab.data.tables import GAPS, Column

# The two styles of number: 1,234.5 and 1.234,5.
POINT = re.compile(r"[-+]?(?=\.?\d)([1-9]\d?\d?(,\d{3})+|\d*)(\.\d*)?(e[-+]?\d+)?", re.I)
COMMA = re.compile(r"[-+]?(?=,?\d)([1-9]\d?\d?(\.\d{3})+|\d*)(,\d+)?(e[-+]?\d+)?", re.I)
CODE = re.compile(r"0\d+|\d{17,}")  # digits that a float would not give back
# What looks like a number or a date, whether or not it can be read as one.
AMOUNT = re.compile(r"[-+−(<>$€£¥ .,]*\d[\d.,'’\s]*([eE][-+]?\d+)?[-+%)$€£¥ ]*")
DAY = r"\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{4}|\d\d?/\d\d?/\d\d"
DATE = re.compile(rf"({DAY}|(\d\d?[- ][A-Za-z]{{3,9}}[- ]|[A-Za-z]{{3,9}} \d\d?, )\d+)([ T]\d.*)?")
Styles = Collection[re.Pattern]


def styles_of(cells: Collection[str], delimiter: str) -> Styles:
    """The ways to write a number that `cells` leave open; with both, 1.234 is ambiguous."""
    commas = [cell for cell in cells if "," in cell and AMOUNT.fullmatch(cell)]
    if delimiter == "," and not commas:
        return [POINT]
    has_point = any(POINT.fullmatch(cell) and not COMMA.fullmatch(cell) for cell in cells)
    has_comma = any(COMMA.fullmatch(cell) and not POINT.fullmatch(cell) for cell in commas)
    return [POINT, COMMA] if has_point == has_comma else [POINT] if has_point else [COMMA]


def are_plain(cells: Collection[str], styles: Styles) -> bool:
    """Whether all are numbers in one style, and none is a code."""
    is_numeric = any(all(map(style.fullmatch, cells)) for style in styles)
    return is_numeric and not any(map(CODE.fullmatch, cells))


def as_floats(cells: pl.Series, styles: Styles) -> pl.Series:
    """All at once, if each is a gap or plainly a number. Otherwise they stay as they are."""
    text = cells
    if COMMA in styles:  # a cell that these do not match is spoilt
        form = r"([1-9]\d?\d?(\.\d{3})+|\d*)(,\d+)?" if POINT not in styles else r"\d+"
        text = cells.set(~cells.str.contains(rf"^[-+]?{form}([eE][-+]?\d+)?$").fill_null(True), "x")
        text = text.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    numbers = text.cast(pl.Float64, strict=False)
    others = cells.filter(numbers.is_null()).drop_nulls().unique()
    return numbers if set(others.str.to_lowercase()) <= GAPS else cells


def column(cells: pl.Series, is_text: bool, styles: Styles = (POINT,)) -> Column:
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        return Column(np.zeros(len(cells)), fault=(0, f"{cells.dtype} is neither number nor text"))
    if not is_text and cells.dtype in (pl.Date, pl.Datetime):
        return Column(cells.dt.epoch("us").to_numpy() / 1e6 / 86400, "date")
    if not is_text and cells.dtype == pl.Boolean:
        return Column(cells.cast(pl.Float64).to_numpy(), words=("False", "True"))
    is_long = cells.dtype.is_integer() and (cells >= 10**16).any()
    if is_text or is_long or not (cells.dtype.is_numeric() or cells.dtype == pl.Duration):
        return _of_text(cells, is_text, styles)
    # A float32 goes through its text, to give the number that it gives in a CSV file.
    cells = cells.cast(pl.String) if cells.dtype == pl.Float32 else cells
    return _of_numbers(cells.cast(pl.Float64).to_numpy())


def _of_numbers(values: np.ndarray, kind: str = "number") -> Column:
    rows = np.flatnonzero(np.isinf(values))
    fault = (int(rows[0]), "the number is infinite") if len(rows) else None
    return Column(values, kind, fault=fault)


def _of_text(cells: pl.Series, is_text: bool, styles: Styles) -> Column:
    """Looks at each distinct cell once."""
    distinct = pl.Categories.random()  # this column's own
    cells = cells.cast(pl.String).fill_null("").cast(pl.Categorical(distinct))
    codes = cells.to_physical().to_numpy()
    written = [re.sub(r'^"(.*)"$', r"\1", str(cell).strip()) for cell in distinct]

    def mapped(values: dict) -> np.ndarray:
        return np.array([values.get(cell, np.nan) for cell in written], float).take(codes)

    levels = tuple(sorted(set(written) - {""}))
    text = Column(mapped({level: i for i, level in enumerate(levels)}), "text", levels)
    known = {level for level in levels if level.lower() not in GAPS}
    if is_text or (any(map(CODE.fullmatch, known)) and all(map(str.isalnum, known))):
        return text
    if all(level.lower() in ("true", "false") for level in known):
        spelled = {level.lower(): level for level in sorted(known)}
        words = spelled.get("false", "False"), spelled.get("true", "True")
        return Column(mapped({level: level.lower() == "true" for level in known}), words=words)
    if not any(AMOUNT.fullmatch(level) or DATE.fullmatch(level) for level in known):
        return text
    # It is of the kind that at least half of its filled rows look like.
    counts = np.bincount(codes, minlength=len(written)) * [cell in known for cell in written]
    for kind, looks, parse in ("date", DATE, _days), ("number", AMOUNT, partial(_number, styles)):
        if 2 * counts[[bool(looks.fullmatch(cell)) for cell in written]].sum() >= counts.sum():
            parsed = {level: parse(level) for level in known}
            is_stray = np.array([isinstance(parsed.get(cell), str) for cell in written])
            if not is_stray.any():
                return _of_numbers(mapped(parsed), kind)
            row = int(is_stray[codes].argmax())
            cell = written[codes[row]]
            return text._replace(fault=(row, f"{brief(cell)} {parsed[cell]}"))
    return text


def _number(styles: Styles, cell: str) -> float | str:
    """Its value, or else its fault, as `_days` gives too."""
    plain = {POINT: cell.replace(",", ""), COMMA: cell.replace(".", "").replace(",", ".")}
    values = {float(plain[style]) for style in styles if style.fullmatch(cell)}
    if len(values) > 1:
        return "is ambiguous; save the file with commas between cells and no thousands marks"
    return values.pop() if values else "is not a number, in a column of numbers"


def _days(cell: str) -> float | str:
    try:
        time = datetime.fromisoformat(cell.replace("/", "-"))
    except ValueError:
        return "is not a date of the form 2024-12-31, in a column of dates"
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() / 86400
