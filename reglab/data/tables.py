"""Reads CSV and Parquet files, and data frames, as named columns of numbers or text."""

import contextlib
import csv
import dataclasses
import glob
import gzip
import itertools
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reglab.base.errors import UsageError, suggest
from reglab.base.text import brief

PARQUET = (".parquet", ".pq")
HEAD = 2048  # the rows that show how a file writes its numbers
GAPS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."]
POINT = re.compile(r"[-+]?(?=\.?\d)([1-9]\d?\d?(,\d{3})+|\d*)(\.\d*)?(e[-+]?\d+)?", re.I)
COMMA = re.compile(r"[-+]?(?=,?\d)([1-9]\d?\d?(\.\d{3})+|\d*)(,\d+)?(e[-+]?\d+)?", re.I)
CODE = re.compile(r"0\d+|\d{17,}")  # digits that a float would not give back
AMOUNT = re.compile(r"[-+−(<>$€£¥ .,]*\d[\d.,'’\s]*([eE][-+]?\d+)?[-+%)$€£¥ ]*")
DAY = r"\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{4}|\d\d?/\d\d?/\d\d"
DATE = re.compile(rf"({DAY}|(\d\d?[- ][A-Za-z]{{3,9}}[- ]|[A-Za-z]{{3,9}} \d\d?, )\d+)([ T]\d.*)?")
TITLE = re.compile(r'("[^"]*"|(?!")[^,;\t|]*)[,;|\s]*')  # one cell, perhaps padded
# A float32 goes through its text, to give the number that it gives in a CSV file.
NUMBER = """coalesce(if(typeof({0}) = 'FLOAT', try_cast({0}::text as double),
    try_cast({0} as double)), if(list_contains({2}, lower({1})), 'nan'::double, null))"""
OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


class Column(NamedTuple):
    values: np.ndarray  # floats, with NaN for a gap; for text, they index `levels`
    kind: str = "number"  # or "text", or "date" in days since 1970
    levels: tuple[str, ...] = ()
    fault: tuple[int, str] | None = None  # a row and its fault, which matters only on use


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
            way_out = ", or add the column to data.drop" * (role == "input")
            raise self.error(name, column.fault[0], f"{column.fault[1]}. Correct it{way_out}")
        if role != "input" and (gaps := np.flatnonzero(np.isnan(column.values))).size:
            cause = f"the {role} is missing; fill or remove such rows ({len(gaps)} in all)"
            raise self.error(name, gaps[0], cause)
        return column

    def targets(self, names: Sequence[str]) -> np.ndarray:
        if not names:
            raise UsageError(f"set data.target to a column of {self.name}: {listed(self.header)}")
        first, *others = columns = [self.column(name, "target") for name in names]
        if first.levels and not others:
            return np.array(first.levels)[first.values.astype(int)]
        if text := [name for name in names if name in self.text_columns]:
            raise self.error(text[0], 0, "this is text, but several data.target must be numbers")
        y = np.stack([column.values for column in columns], axis=1) if others else first.values
        return y.astype(np.int64) if (y % 1 == 0).all() and abs(y).max() <= 2**53 else y

    def groups(self, name: str) -> np.ndarray:
        return np.unique(self.column(name, "group").values, return_inverse=True)[1]

    def arrays(self) -> list[np.ndarray]:
        labels = repr([(name, column.levels) for name, column in self.columns.items()]).encode()
        return [np.frombuffer(labels, np.uint8), *(c.values for c in self.columns.values())]


def listed(names: Sequence[str], most: int = 40) -> str:
    shown = ", ".join(f"{name:.80}" for name in names[:most])
    return shown + f" and {len(names) - most} more" * (len(names) > most)


def is_table(path: Path) -> bool:
    return path.name.lower().endswith((".csv", ".tsv", ".csv.gz", ".tsv.gz", *PARQUET))


def from_frame(frame: Any, text: Collection[str] = ()) -> Table:
    """A pandas, Polars or Arrow table, or a dict of columns."""
    names = getattr(frame, "column_names", getattr(frame, "columns", frame))
    given = {str(name).strip(): frame[name] for name in names}
    # NumPy would turn a null among Arrow's categories into one of them.
    given |= {n: c.to_pylist() for n, c in given.items() if hasattr(c, "chunks") and c.null_count}
    arrays = {name: np.atleast_1d(column) for name, column in given.items()}
    if len(shapes := {array.shape for array in arrays.values()}) != 1 or len(min(shapes)) > 1:
        raise UsageError("the frame needs columns of one length, each with a name of its own")
    for name, array in arrays.items():
        if name in text or array.dtype not in (np.float64, np.int64):
            cells = ("" if x is None or str(x) in ("nan", "NaT", "<NA>") else x for x in array)
            arrays[name] = np.array([str(cell).strip() for cell in cells], object)
    columns = {name: _column(array, name in text, [POINT]) for name, array in arrays.items()}
    return Table("the frame", tuple(columns), columns, {"the frame": min(shapes)[0]})


def read(
    path: Path, *, encoding: str = "utf-8", text: Collection[str] = (), drop: Collection[str] = ()
) -> Table:
    """The rows of a file or a glob, less the columns in `drop`. Those in `text` stay text."""
    import duckdb

    found = [str(path)] if path.is_file() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    if not (found := sorted(found)):
        raise UsageError(f"{path} does not exist, and no file matches it")
    config: dict[str, Any] = OFFLINE | {"temp_directory": ""}
    with tempfile.TemporaryDirectory() as tmp, duckdb.connect(config=config) as db:
        db.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
        files = [_File(db, n, encoding, Path(tmp, str(i))) for i, n in enumerate(found)]
        first = files[0]
        for file in files:
            if odd := sorted((set(first.header) ^ set(file.header)) - set(drop)):
                raise UsageError(f"only one of {first.name} and {file.name} has {listed(odd)}")
        kept = [name for name in first.header if name not in drop]
        heads = [file.fetch(kept, (), f"limit {HEAD}") for file in files if kept]
        seen = {n: {c for h in heads for c in h[n] if c.lower() not in GAPS} for n in kept}
        if not any(len(head[kept[0]]) for head in heads):
            raise UsageError(f"{path} has no rows" if kept else f"data.drop takes all of {path}")
        styles = _styles(set().union(*seen.values()), first.delimiter)
        # DuckDB converts the columns that begin with plain numbers; Python takes far longer.
        plain = {n for n in kept if all(map(POINT.fullmatch, seen[n])) and styles == [POINT]}
        plain -= {n for n in plain if n in text or any(map(CODE.fullmatch, seen[n]))}
        parts = [file.fetch(kept, plain) for file in files]
        if failed := {n for n in plain for part in parts if np.ma.is_masked(part[n])}:
            parts = [p | f.fetch(list(failed), ()) for p, f in zip(parts, files, strict=True)]
    sizes = {file.name: len(part[kept[0]]) for file, part in zip(files, parts, strict=True)}
    cells = (np.concatenate([np.asarray(part.pop(name)) for part in parts]) for name in kept)
    columns = {n: _column(c, n in text, styles) for n, c in zip(kept, cells, strict=True)}
    return Table(str(path), tuple(first.header), columns, sizes)


class _File:
    """A file as DuckDB sees it: with columns c0, c1, ..., so that no name can break a query."""

    def __init__(self, db: Any, name: str, encoding: str, scratch: Path) -> None:
        self.db, self.name, self.delimiter = db, name, ""
        with self._reading():
            if name.lower().endswith(PARQUET):
                self.call = f"read_parquet({_literal(name)}, hive_partitioning=false)"
                header = db.sql(f"from {self.call}").columns  # where t and T are t and T_1
                _, *nodes = db.sql(f"select name from parquet_schema({_literal(name)})").fetchall()
                header = [node[0] for node in nodes] if len(nodes) == len(header) else header
            else:
                header = self._open_text(encoding, scratch)
        self.header = [cell.strip() or f"Unnamed: {i}" for i, cell in enumerate(header)]
        if len(set(self.header)) < len(header):
            raise UsageError(f"{name} has two columns {max(self.header, key=self.header.count)!r}")

    def _open_text(self, encoding: str, scratch: Path) -> list[str]:
        path, is_zipped = self.name, self.name.lower().endswith(".gz")
        with (gzip.open if is_zipped else open)(path, "rt", encoding=encoding) as file:
            lines = [line.lstrip("\ufeff") for line in itertools.islice(file, 100)]
            if "\0" in "".join(lines):
                raise UnicodeError("it holds zero bytes")
            # DuckDB refuses mixed line endings, and needs an extension for most encodings.
            if is_zipped or encoding != "utf-8" or isinstance(file.newlines, tuple):
                with scratch.open("w", encoding="utf-8") as copy:
                    copy.writelines(itertools.chain(lines, file))
                path = str(scratch)
        if not (filled := [i for i, line in enumerate(lines) if line.strip(",; \t\n")]):
            raise UsageError(f"{self.name} is empty")
        # Left to itself, DuckDB skips any number of rows to find a table that is not ragged.
        skip = next((i for i in filled if not TITLE.fullmatch(lines[i])), filled[0])
        given = f"""{_literal(path)}, {skip=}, header=true, quote='"', escape='"', comment=''"""
        sniff = f"sniff_csv({given}, all_varchar=true, ignore_errors=true, strict_mode=false)"
        [(self.delimiter,)] = self.db.execute(f"select Delimiter from {sniff}").fetchall()
        header = next(csv.reader(lines[skip:], delimiter=self.delimiter, skipinitialspace=True))
        while header and not header[-1].strip():
            header.pop()
        numbers = [float(x) for c in header if POINT.fullmatch(x := c.strip().replace(",", "."))]
        if 2 * len(numbers) >= len(header) and numbers != sorted(set(numbers)):  # years ascend
            raise UsageError(f"{self.name}, line {skip + 1} is no header; add the columns' names")
        columns = {f"c{i}": "text" for i in range(len(header))}
        given += f", delim='{self.delimiter}', {columns=}, hive_partitioning=false"
        self.call = f"read_csv({given}, auto_detect=false, store_rejects=true)"
        return header

    def fetch(self, names: list[str], plain: Collection[str], limit: str = "") -> dict[str, Any]:
        """Text, but for the columns in `plain`: numbers, with any other cell masked."""
        keys = {name: f"c{i}" for i, name in enumerate(self.header)}
        text = {name: f"coalesce(trim({key}::text), '')" for name, key in keys.items()}
        number = {name: NUMBER.format(keys[name], text[name], GAPS) for name in plain}
        cells = ", ".join(f"{number.get(n, text[n])} as v{keys[n]}" for n in names)
        filled = ", ".join(f"nullif({cell}, '')" for cell in text.values())
        rows = f"{self.call} t({', '.join(keys.values())}) where coalesce({filled}) is not null"
        rejects = r"select line, error_type, csv_line from reject_errors where csv_line ~ '[^,;\s]'"
        with self._reading():
            arrays = self.db.execute(f"select {cells} from {rows} {limit}").fetchnumpy()
            if self.delimiter and (bad := self.db.sql(rejects).order("line").limit(1).fetchall()):
                [(line, kind, content)] = bad
                if kind == "INVALID ENCODING":
                    raise UnicodeError(f"line {line} is not UTF-8")
                than = f"cells than the header, {brief(self.header)}"
                causes = {"MISSING COLUMNS": f"fewer {than}", "TOO MANY COLUMNS": f"more {than}"}
                cause = causes.get(kind, "a stray quote")
                place = f"{self.name}, line {line}: {brief(content.strip())}"
                raise UsageError(f"{place} has {cause}. Correct it, or remove any title or note")
        return dict(zip(names, arrays.values(), strict=True))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except (UnicodeError, LookupError) as error:
            advice = "set data.encoding to the file's own, such as cp1252 or utf-16"
            raise UsageError(f"cannot read {self.name} ({error}); {advice}") from error
        except (duckdb.Error, csv.Error, OSError, EOFError) as error:
            cause = "it mixes line endings" if "invalid state" in str(error) else str(error)
            cause = "a quote is never closed" if "when sniffing" in cause else cause
            raise UsageError(f"cannot read {self.name}: {cause.splitlines()[0]}") from error


def _literal(path: str) -> str:
    return "'" + glob.escape(str(Path(path).absolute())).replace("'", "''") + "'"


def _styles(cells: set[str], delimiter: str) -> list[re.Pattern]:
    """The ways to write a number that `cells` leave open; with both, 1.234 is ambiguous."""
    commas = [cell for cell in cells if "," in cell and AMOUNT.fullmatch(cell)]
    if not delimiter or (delimiter != ";" and not commas):
        return [POINT]
    has_point = any(POINT.fullmatch(cell) and not COMMA.fullmatch(cell) for cell in cells)
    has_comma = any(COMMA.fullmatch(cell) and not POINT.fullmatch(cell) for cell in commas)
    return [POINT, COMMA] if has_point == has_comma else [POINT] if has_point else [COMMA]


def _column(cells: np.ndarray, is_text: bool, styles: list[re.Pattern]) -> Column:
    if cells.dtype != object:
        faults = ((int(i), "the number is infinite") for i in np.flatnonzero(np.isinf(cells)))
        return Column(cells.astype(float, copy=False), fault=next(faults, None))
    levels = tuple(sorted(set(cells) - {""}))
    text = Column(_mapped(cells, {level: i for i, level in enumerate(levels)}), "text", levels)
    counts = zip(levels, np.bincount(text.values[text.values >= 0].astype(int)), strict=True)
    known = {level: count for level, count in counts if level.lower() not in GAPS}
    if is_text or (any(map(CODE.fullmatch, known)) and all(map(str.isalnum, known))):
        return text
    if all(level.lower() in ("true", "false") for level in known):
        return Column(_mapped(cells, {level: level.lower() == "true" for level in known}))
    for kind, looks, parse in ("date", DATE, _days), ("number", AMOUNT, partial(_number, styles)):
        if 2 * sum(known[level] for level in filter(looks.fullmatch, known)) >= sum(known.values()):
            parsed = {level: parse(level) for level in known}
            if strays := {level for level in known if isinstance(parsed[level], str)}:
                row, cell = next((i, cell) for i, cell in enumerate(cells) if cell in strays)
                return text._replace(fault=(row, f"{brief(cell)} {parsed[cell]}"))
            return _column(_mapped(cells, parsed), False, styles)._replace(kind=kind)
    return text


def _mapped(cells: np.ndarray, values: dict[str, Any]) -> np.ndarray:
    return np.fromiter(map(values.get, cells, itertools.repeat(np.nan)), float, len(cells))


def _number(styles: list[re.Pattern], cell: str) -> float | str:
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
