"""Reads CSV and Parquet files, and data frames, with Polars."""

import contextlib
import csv
import glob
import gzip
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import polars as pl

from reglab.base.errors import UsageError
from reglab.base.text import brief, warn
from reglab.data import cells
from reglab.data.cells import POINT
from reglab.data.lazy import POOL
from reglab.data.tables import GAPS, PARQUET, Table, listed

HEAD = 500  # the lines that show how a file writes its numbers
TITLE = re.compile(r'("[^"]*"|(?!")[^,;\t|]*)[,;|\s]*')  # one cell, perhaps padded
STRAY = re.compile(r'[^",;|\s]"[^",;|\s]')
ENCODING = "set data.encoding to the file's own, such as cp1252 or utf-16"
csv.field_size_limit(2**30)


def read(
    path: Path, *, encoding: str = "utf-8", text: Collection[str] = (), drop: Collection[str] = ()
) -> Table:
    """The rows of a file or a glob, less the columns in `drop`. Those in `text` stay text."""
    found = [str(path)] if path.is_file() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    if not found:
        raise UsageError(f"{path} does not exist, and no file matches it")
    found.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    frames, styles = _frames(found, encoding, text)
    header = frames[found[0]].columns
    for name, frame in frames.items():
        if odd := sorted((set(header) ^ set(frame.columns)) - set(drop)):
            raise UsageError(f"only one of {found[0]} and {name} has {listed(odd)}")
    schemas = [frame.schema for frame in frames.values()]
    mixed = {name for name in header if len({schema.get(name) for schema in schemas}) > 1}
    if mixed and not path.name.lower().endswith(PARQUET):
        # Where one file has text, another's numbers must be as they were written.
        frames, _ = _frames(found, encoding, {*text, *mixed})
    with _reading(path):
        whole = pl.concat(frames.values(), how="diagonal_relaxed").drop(drop, strict=False)
    if whole.is_empty():
        raise UsageError(f"{path} has no rows" if whole.width else f"data.drop takes all of {path}")
    sizes = {name: len(frame) for name, frame in frames.items()}
    return Table(str(path), tuple(header), _columns(whole, text, styles), sizes)


def from_frame(frame: Any, wanted: Collection[str], text: Collection[str] = ()) -> Table:
    """The `wanted` columns of a pandas, Polars or Arrow table, or of a dict."""
    names = {
        str(n).strip(): n for n in getattr(frame, "column_names", getattr(frame, "columns", frame))
    }
    given = {name: frame[key] for name, key in names.items() if name in wanted}
    with _reading("the frame"):
        given = {name: column if np.ndim(column) else [column] for name, column in given.items()}
        frame = pl.DataFrame(given, strict=False, nan_to_null=True)
    sizes = {"the frame": len(frame)}
    return Table("the frame", tuple(names), _columns(frame, text, [POINT]), sizes)


def _frames(
    files: list[str], encoding: str, text: Collection[str]
) -> tuple[dict[str, pl.DataFrame], cells.Styles]:
    """The cells of each file, and the ways in which they write numbers."""
    frames: dict[str, pl.DataFrame] = {}
    styles: set[re.Pattern] = set()
    for name in files:
        with _reading(name):
            if name.lower().endswith(PARQUET):
                frame = pl.read_parquet(Path(name), glob=False, hive_partitioning=len(files) > 1)
                frames[name] = frame.rename(str.strip)
            else:
                frames[name], own = _Csv(name, encoding).read(text)
                styles.update(own)
    return frames, styles or [POINT]


def _columns(frame: pl.DataFrame, text: Collection[str], styles: cells.Styles) -> dict[str, Any]:
    columns = POOL.map(lambda series: cells.column(series, series.name in text, styles), frame)
    return dict(zip(frame.columns, columns, strict=True))


class _Csv:
    """The header is the first line of several cells. It is split at a tab, or else ; , or |.

    Attributes:
        source: what Polars reads: the file, or else its text as UTF-8 with plain newlines.
        skip: the lines down to the header's end, which hold `marks_above` delimiters.
        head: the first rows under the header.
        width: the cells in a row, with any empty ones that trail the header's.
    """

    def __init__(self, name: str, encoding: str) -> None:
        self.name, self.encoding = name, encoding
        with self._open() as file:
            lines = [line.lstrip("\ufeff") for line in itertools.islice(file, HEAD)]
            if "\0" in "".join(lines):
                raise UnicodeError("it holds zero bytes")
            is_plain = encoding == "utf-8" and file.newlines in ("\n", "\r\n")
            self.source = Path(name) if is_plain else ("".join(lines) + file.read()).encode()
        if not (filled := [i for i, line in enumerate(lines) if line.strip(",; \t\n")]):
            raise UsageError(f"{name} is empty")
        start = next((i for i in filled if not TITLE.fullmatch(lines[i])), filled[0])
        unquoted = re.sub('"[^"]*"', "", lines[start])
        self.delimiter = next((mark for mark in "\t;,|" if mark in unquoted), ",")
        rows = csv.reader(lines[start:], delimiter=self.delimiter, skipinitialspace=True)
        header = [cell.strip() for cell in next(rows)]
        self.skip = start + rows.line_num
        self.marks_above = "".join(lines[: self.skip]).count(self.delimiter)
        self.head = list(rows)
        self.width = max(map(len, [header, *self.head[:1]]))
        while header and not header[-1]:
            header.pop()
        if not header or _is_data(header):
            raise UsageError(f"{name}, line {start + 1} is no header; add the columns' names")
        unnamed = "Unnamed: {}" + ".1" * ("Unnamed: 0" in header)  # as pandas calls them
        self.header = [cell or unnamed.format(i) for i, cell in enumerate(header)]
        if len(set(self.header)) < len(header):
            raise UsageError(f"{name} has two columns {max(self.header, key=self.header.count)!r}")

    def read(self, text: Collection[str]) -> tuple[pl.DataFrame, cells.Styles]:
        """Its cells, as floats in the columns that hold plain numbers, and its decimal marks."""
        seen = {}
        for k, name in enumerate(self.header):
            written = {row[k].strip() for row in self.head if k < len(row)}
            seen[name] = {cell for cell in written if cell.lower() not in GAPS}
        styles = cells.styles_of(set().union(*seen.values()), self.delimiter)
        plain = {name for name in seen if name not in text and cells.are_plain(seen[name], styles)}
        if styles == [POINT]:
            with contextlib.suppress(pl.exceptions.ComputeError):  # such as NA among numbers
                return self._frame(plain), styles
        frame = self._frame(())
        columns = POOL.map(lambda s: cells.as_floats(s, styles) if s.name in plain else s, frame)
        return pl.DataFrame(list(columns)), styles

    def _frame(self, floats: Collection[str]) -> pl.DataFrame:
        schema = {name: pl.Float64 if name in floats else pl.String for name in self.header}
        spare = {f"\0{k}": pl.String for k in range(len(schema), self.width)}
        try:
            frame = pl.read_csv(
                self.source,
                has_header=False,
                separator=self.delimiter,
                skip_lines=self.skip,
                schema=schema | spare,
                missing_columns="insert",
                raise_if_empty=False,
                glob=False,
            )
        except pl.exceptions.PolarsError:
            if not floats:
                self._check_rows()
            raise
        if self._may_be_ragged(frame):
            self._check_rows()
        if not floats:
            frame = frame.select(pl.all().str.strip_chars().replace("", None))
        has_no_number = pl.all_horizontal(pl.lit(True), pl.col(pl.Float64).is_null())
        if frame.select(has_no_number.any()).item():
            is_blank = pl.col(pl.String).str.strip_chars().fill_null("") == ""
            is_empty = frame.select(pl.all_horizontal(has_no_number, is_blank))[:, 0]
            frame = frame.remove(is_empty)
            if not is_empty.is_sorted():
                warn(f"{self.name}: its {is_empty.sum():,} empty rows are skipped, and not counted")
        return frame[:, : len(schema)]

    def _may_be_ragged(self, frame: pl.DataFrame) -> bool:
        """Polars pads a short row with gaps, but then the file is short of delimiters."""
        if any(spare.is_not_null().any() for spare in frame[:, len(self.header) :]):
            return True
        if not frame[self.header[-1]].has_nulls():
            return False
        source = self.source
        content = (
            np.memmap(source, mode="r") if isinstance(source, Path) else np.frombuffer(source, "u1")
        )
        parts = np.array_split(content, 1 + len(content) // 2**20)  # each stays in the cache
        marks, quotes = (
            sum(np.count_nonzero(part == ord(mark)) for part in parts)
            for mark in (self.delimiter, '"')
        )
        if quotes:
            inside = pl.col(pl.String).str.count_matches(self.delimiter, literal=True)
            marks -= frame.select(inside.sum()).to_numpy().sum()
        return marks - self.marks_above != len(frame) * (self.width - 1)

    def _check_rows(self) -> None:
        """Names the first line at fault, which Polars does not."""
        with self._open(errors="surrogateescape") as file:
            lines, copies = itertools.tee(itertools.islice(file, self.skip, None))
            rows, done = csv.reader(lines, delimiter=self.delimiter), 0
            for row in rows:
                written = "".join(itertools.islice(copies, rows.line_num - done))
                if cause := self._fault(row, written):
                    place = f"{self.name}, line {self.skip + done + 1}"
                    raise UsageError(f"{place}: {brief(written.strip())} has {cause}")
                done = rows.line_num

    def _fault(self, row: list[str], written: str) -> str:
        if not written.isascii() and re.search("[\udc80-\udcff]", written):
            return f"bytes that are not UTF-8; {ENCODING}"
        if '"' in written and (written.count('"') % 2 or STRAY.search(written)):
            return 'a stray quote. Put the cell in quotes, and write a quote inside it as ""'
        count = len(self.header)
        is_padded = count <= len(row) <= self.width and not "".join(row[count:]).strip()
        if is_padded or not "".join(row).strip():
            return ""
        than = f"{'fewer' if len(row) < count else 'more'} cells than the header"
        return f"{than}, {brief(self.header)}. Correct it, or remove any title or note"

    def _open(self, errors: str = "strict") -> TextIO:
        opener = gzip.open if self.name.lower().endswith(".gz") else open
        return opener(self.name, "rt", encoding=self.encoding, errors=errors)


def _is_data(header: list[str]) -> bool:
    """Half numbers, unless those are an axis: years ascend, and a long spectrum may descend."""
    pointed = (cell.replace(",", ".") for cell in header)
    numbers = [float(cell) for cell in pointed if POINT.fullmatch(cell)]
    order = sorted(set(numbers))
    is_axis = numbers == order or (len(order) > 9 and numbers == order[::-1])
    return 2 * len(numbers) >= len(header) and not is_axis


@contextlib.contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise UsageError(f"cannot read {name} ({error}); {ENCODING}") from error
    except (pl.exceptions.PolarsError, csv.Error, OSError, EOFError) as error:
        raise UsageError(f"cannot read {name}: {str(error).splitlines()[0]}") from error
