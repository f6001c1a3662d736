"""Reads CSV and Parquet files, and data frames, as named columns of numbers or text."""

import contextlib
import csv
import dataclasses
import glob
import gzip
import itertools
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reglab.base.errors import UsageError, suggest
from reglab.base.text import brief

SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".csv.gz", ".tsv.gz")
HEAD = 2048  # the rows that show how a file writes its numbers
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", ".")
CODE = r"0\d+|\d{17,}"  # digits that a float would not give back
POINT = r"[-+]?(([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d+)?)([eE][-+]?\d+)?"
COMMA = r"[-+]?(([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d+)?)([eE][-+]?\d+)?"
AMOUNT = r"[-+−(<>$€£¥ ]*[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[-+%)$€£¥ ]*"
DATE = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)([ T]\d.*)?"
TITLE = r'("[^"]*"|[^,;\t|]*)[,;|\s]*'  # one cell, which a spreadsheet may have padded
INDEX = "Unnamed: 0"
OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


class Column(NamedTuple):
    """Numbers, with NaN for a gap; for text, those index `levels`."""

    values: np.ndarray
    kind: str = "number"  # or "date", in days since 1970, or "text"
    levels: tuple[str, ...] = ()
    fault: tuple[int, str] | None = None  # a row and what is wrong there, raised only on use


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
        sizes = iter(self.sizes.items())
        while row >= (part := next(sizes))[1]:
            row -= part[1]
        return UsageError(f"{part[0]}, column {name!r}, row {row + 1}: {cause}")

    def column(self, name: str) -> Column:
        if name not in self.columns:
            hint = suggest(name, self.header)
            hint = f"{hint} It has {listed(self.header)}" if hint.endswith("?") else f"{hint:.400}"
            hint = "data.drop leaves it out" if name in self.header else hint
            raise UsageError(f"{self.name} has no column {name!r}; {hint}")
        if fault := self.columns[name].fault:
            raise self.error(name, fault[0], f"{fault[1]}, or add the column to data.drop")
        return self.columns[name]

    def targets(self, names: Sequence[str]) -> np.ndarray:
        if not names:
            raise UsageError(f"set data.target to a column of {self.name}: {listed(self.header)}")
        columns = [self.column(name) for name in names]
        for name, column in zip(names, columns, strict=True):
            if (gaps := np.isnan(column.values)).any():
                cause = f"the target is missing; fill or remove such rows ({gaps.sum()} in all)"
                raise self.error(name, int(gaps.argmax()), cause)
            if column.kind == "text" and len(names) > 1:
                raise self.error(name, 0, "this is text, but several data.target must be numbers")
        y = np.stack([c.values for c in columns], 1) if len(names) > 1 else columns[0].values
        if columns[0].kind == "text":
            return np.array(columns[0].levels)[y.astype(int)]
        return y.astype(np.int64) if (y % 1 == 0).all() and abs(y).max() <= 2**53 else y

    def groups(self, name: str) -> np.ndarray:
        values = (self.columns.get(name) or self.column(name)).values  # any cell can name a group
        if (gaps := np.isnan(values)).any():
            raise self.error(name, int(gaps.argmax()), "the group is missing; fill or remove it")
        return np.unique(values, return_inverse=True)[1]

    def arrays(self) -> list[np.ndarray]:
        labels = [repr((name, column.levels)) for name, column in self.columns.items()]
        values = [np.where(np.isnan(c.values), np.nan, c.values) for c in self.columns.values()]
        return [np.frombuffer("".join(labels).encode(), np.uint8), *values]


def listed(names: Sequence[str], most: int = 30) -> str:
    shown = ", ".join(f"{name:.60}" for name in names[:most])
    return shown + f" and {len(names) - most} more" * (len(names) > most)


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def read(
    path: Path, *, encoding: str = "utf-8", text: Collection[str] = (), drop: Collection[str] = ()
) -> Table:
    """The rows of a file or a glob, less the columns in `drop`. Those in `text` stay text."""
    found = [str(path)] if path.is_file() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    if not found:
        raise UsageError(f"{path} does not exist, and no file matches it")
    with contextlib.ExitStack() as stack:
        parts = [_open(file, encoding, stack) for file in sorted(found)]
        return _table(str(path), parts, text, drop)


def from_frame(frame: Any, text: Collection[str] = ()) -> Table:
    """A pandas, Polars or Arrow table, or a dict of columns."""
    names = list(getattr(frame, "column_names", getattr(frame, "columns", frame)))
    arrays = {f"c{i}": np.atleast_1d(frame[name]) for i, name in enumerate(names)}
    if len({a.shape for a in arrays.values()}) != 1 or arrays["c0"].ndim > 1:
        raise UsageError("the frame needs columns of one length, each with a name of its own")
    for key, array in arrays.items():
        if array.dtype not in (np.float64, np.int64):
            is_gap = lambda x: x is None or str(x) in ("nan", "NaT", "<NA>")  # noqa: E731
            arrays[key] = np.array(["" if is_gap(x) else str(x) for x in array], object)
    with _connect("the frame") as db:
        part = _Part("the frame", list(map(str, names)), db.register("t", arrays), "t")
        return _table(part.name, [part], text, ())


class _Part(NamedTuple):
    name: str
    header: list[str]
    db: Any
    source: str  # SQL for its rows, in columns c0, c1, ..., so that no name can break a query
    delimiter: str = ""


@contextlib.contextmanager
def _connect(name: str) -> Iterator[Any]:
    import duckdb

    with _reading(name), duckdb.connect(config=OFFLINE | {"temp_directory": ""}) as db:
        yield db.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    import duckdb

    try:
        yield
    except (UnicodeError, LookupError) as error:
        advice = "set data.encoding to the file's own, such as cp1252 or utf-16"
        raise UsageError(f"cannot read {name} ({error}); {advice}") from error
    except (duckdb.Error, csv.Error, OSError, EOFError) as error:
        cause = "it mixes line endings" if "invalid state" in str(error) else str(error)
        raise UsageError(f"cannot read {name}: {cause.splitlines()[0]}") from error


def _literal(path: str) -> str:
    return "'" + glob.escape(str(Path(path).absolute())).replace("'", "''") + "'"


def _open(name: str, encoding: str, stack: contextlib.ExitStack) -> _Part:
    db = stack.enter_context(_connect(name))
    with _reading(name):
        if name.lower().endswith((".parquet", ".pq")):
            call, delimiter = f"read_parquet({_literal(name)}, hive_partitioning=false)", ""
            header = db.sql(f"from {call}").columns
        else:
            header, call, delimiter = _csv(name, encoding, db, stack)
    keys = [f"c{i}" for i in range(len(header))]
    cells = ", ".join(f"nullif(trim({key}::text), '')" for key in keys)
    source = f"{call} t({', '.join(keys)}) where coalesce({cells}) is not null"
    return _Part(name, header, db, source, delimiter)


def _csv(name: str, encoding: str, db: Any, stack: contextlib.ExitStack) -> tuple[list, str, str]:
    is_zipped, path = name.lower().endswith(".gz"), name
    with (gzip.open if is_zipped else open)(name, "rt", encoding=encoding) as file:
        lines = [line.lstrip("\ufeff") for line in itertools.islice(file, 100)]
        if "\0" in "".join(lines):
            raise UnicodeError("it holds zero bytes")
        if is_zipped or encoding != "utf-8":  # DuckDB would download an extension for most
            path = stack.enter_context(tempfile.TemporaryDirectory()) + "/table.csv"
            with Path(path).open("w", encoding="utf-8") as copy:
                copy.writelines(lines)
                shutil.copyfileobj(file, copy)
    if not (filled := [i for i, line in enumerate(lines) if line.strip()]):
        raise UsageError(f"{name} is empty")
    # Left to itself, DuckDB skips any number of rows to find a table that is not ragged.
    skip = next((i for i in filled if not re.fullmatch(TITLE, lines[i])), filled[0])
    options = f"""{_literal(path)}, skip={skip}, header=true, quote='"', escape='"', comment=''"""
    sniff = f"sniff_csv({options}, all_varchar=true, ignore_errors=true, strict_mode=false)"
    [(delimiter,)] = db.execute(f"select Delimiter from {sniff}").fetchall()
    header = next(csv.reader(lines[skip:], delimiter=delimiter, skipinitialspace=True))
    while header and not header[-1].strip():
        header.pop()
    numbers = [cell for cell in header if re.fullmatch(r"\s*-?\d+([.,]\d+)?\s*", cell)]
    values = [float(cell.replace(",", ".")) for cell in numbers]
    if len(values) >= len(header) / 2 and (len(values) < 2 or values != sorted(set(values))):
        raise UsageError(f"{name}, line {skip + 1}: {brief(header)} is no header; add column names")
    columns = {f"c{i}": "text" for i in range(len(header))}
    options += f", delim='{delimiter}', {columns=}, auto_detect=false, hive_partitioning=false"
    return header, f"read_csv({options}, store_rejects=true)", delimiter


def _fetch(part: _Part, selected: Sequence[str], limit: str = "") -> list[np.ndarray]:
    """Evaluates SQL expressions on the rows, and refuses the first line that DuckDB set aside."""
    with _reading(part.name):
        cells = ", ".join(f"{cell} as v{i}" for i, cell in enumerate(selected))
        arrays = part.db.sql(f"select {cells} from {part.source} {limit}").fetchnumpy()
        query = r"from reject_errors where csv_line !~ '^[,;|\s]*$' order by line limit 1"
        query = f"select line, error_type, csv_line {query}"
        if part.delimiter and (rejects := part.db.execute(query).fetchall()):
            line, kind, content = rejects[0]
            if kind == "INVALID ENCODING":
                raise UnicodeError(f"line {line} is not UTF-8")
            amount = "fewer" if kind == "MISSING COLUMNS" else "more"
            cause = f"has {amount} cells than the header, {brief(part.header)}"
            cause = cause if "COLUMNS" in kind else "has a stray quote, or is too long"
            advice = "Correct it, or remove any title or note"
            raise UsageError(
                f"{part.name}, line {line}: {brief(content.strip())} {cause}. {advice}"
            )
    return list(arrays.values())


def _numbers(part: _Part, keys: dict[str, str]) -> dict[str, np.ndarray]:
    """The columns that hold only numbers and gaps."""
    heads = _fetch(part, [_text(key) for key in keys.values()], f"limit {HEAD}")
    levels = {name: set(head) for name, head in zip(keys, heads, strict=True)}
    marked = [cell for cells in levels.values() for cell in cells if "," in cell or "." in cell]
    forms = {(not re.fullmatch(COMMA, c), not re.fullmatch(POINT, c), "," in c) for c in marked}
    if any(not_comma and not not_point for not_comma, not_point, _ in forms):
        rule = f"if(S ~ '^{POINT}$', try_cast(replace(S, ',', '') as double), null)"
        rule = f"try_cast(X as double), {rule}"
    elif (False, True, True) in forms:
        rule = f"if(S ~ '^{COMMA}$', try_cast(translate(S, ',.', '.') as double), null)"
    elif part.delimiter == ";":
        rule = r"if(S ~ '^-?[1-9]\d?\d?\.\d{3}$', null, try_cast(X as double))"
    else:
        rule = "try_cast(X as double)"
    rule = f"coalesce({rule}, if(lower(S) in {MISSING}, 'nan'::double, null))"
    is_word = re.compile(rf"{CODE}|[^\W\d]{{2}}(?<!(?i:in|na)).*").fullmatch
    names = [n for n in keys if not any(is_word(c) for c in levels[n] if c.lower() not in MISSING)]
    selected = [rule.replace("S", _text(keys[n])).replace("X", keys[n]) for n in names]
    arrays = _fetch(part, selected) if names else []
    return {n: np.asarray(a) for n, a in zip(names, arrays, strict=True) if not np.ma.is_masked(a)}


def _text(key: str) -> str:
    return f"coalesce(trim({key}::text), '')"


def _table(name: str, parts: list[_Part], text: Collection[str], drop: Collection[str]) -> Table:
    keys = []
    for part in parts:
        header = [cell.strip() or f"Unnamed: {i}" for i, cell in enumerate(part.header)]
        keys.append({cell: f"c{i}" for i, cell in enumerate(header)})
        if len(keys[-1]) < len(header):
            raise UsageError(f"{part.name} has two columns named {max(header, key=header.count)!r}")
        if odd := sorted((keys[0].keys() ^ keys[-1].keys()) - set(drop)):
            raise UsageError(f"only one of {parts[0].name} and {part.name} has {listed(odd)}")
    if not (kept := [cell for cell in keys[0] if cell not in drop]):
        raise UsageError(f"data.drop leaves no column of {name}")
    found = [_numbers(p, {n: k[n] for n in kept}) for p, k in zip(parts, keys, strict=True)]
    rest = [n for n in kept if n in text or not all(n in numbers for numbers in found)]
    for part, key, arrays in zip(parts, keys, found, strict=True):
        if rest:
            arrays.update(zip(rest, _fetch(part, [_text(key[n]) for n in rest]), strict=True))
    columns = {n: _column(np.concatenate([f[n] for f in found]), n in text) for n in kept}
    sizes = {part.name: len(f[kept[0]]) for part, f in zip(parts, found, strict=True)}
    if not sum(sizes.values()):
        raise UsageError(f"{name} has a header but no rows")
    return Table(name, tuple(keys[0]), columns, sizes)


def _column(cells: np.ndarray, is_text: bool) -> Column:
    if cells.dtype != object and len(cells):
        fault = int(np.isinf(cells).argmax()), "the number is infinite. Correct it"
        return Column(cells, fault=fault if np.isinf(cells).any() else None)
    levels = sorted(set(cells) - {""})
    index = {level: float(i) for i, level in enumerate(levels)} | {"": np.nan}
    column = Column(np.fromiter(map(index.get, cells), float, len(cells)), "text", tuple(levels))
    known = [level for level in levels if level.lower() not in MISSING]
    if is_text or any(map(re.compile(CODE).fullmatch, known)):
        return column
    if {level.lower() for level in known} <= {"true", "false"}:
        index = {level: float(level.lower() == "true") for level in known}
        return Column(np.array([index.get(cell, np.nan) for cell in cells]))
    counts = np.bincount(column.values[column.values >= 0].astype(int))
    for pattern in (DATE, AMOUNT):
        fits = set(filter(re.compile(pattern).fullmatch, known))
        if 2 * sum(counts[int(index[x])] for x in fits) < sum(counts[int(index[x])] for x in known):
            continue
        parsed = {level: (_days if pattern == DATE else _plain)(level) for level in known}
        strays = set(known) - fits or {level for level in known if parsed[level] is None}
        if not strays and pattern == DATE:
            return Column(np.array([parsed.get(cell, np.nan) for cell in cells]), "date")
        row = next(i for i, cell in enumerate(cells) if cell in (strays or fits))
        cause = "is not a date of the form 2024-12-31. Correct it"
        if pattern == AMOUNT:
            cause = "is not a number, as most of the column is. Correct it"
            if re.fullmatch(r"[-+\d.,]*[.,][\d,.]*", cells[row]):
                cause = "is ambiguous. Write decimals with a point, and no thousands separators"
        return column._replace(fault=(row, f"{brief(cells[row])} {cause}"))
    return column


def _plain(cell: str) -> float | None:
    return 0 if re.fullmatch(r"[-+]?\d*\.?\d*([eE][-+]?\d+)?", cell) else None


def _days(cell: str) -> float | None:
    try:
        time = datetime.fromisoformat(cell.replace("/", "-"))
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() / 86400
