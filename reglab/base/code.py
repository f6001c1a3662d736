"""Imports what a config names as `FILE.py:NAME` or `package.module:NAME`."""

import contextlib
import hashlib
import importlib
import os
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pydantic

from reglab.base.errors import RunError, UsageError, suggest
from reglab.base.home import PACKAGES

# As safe to import as reglab itself.
SHIPPED = ("reglab.models.cnn:ResNet", "reglab.models.transformer:Transformer")


class Code(NamedTuple):
    """A module, with the contents of its file and of those that it imported from beside it."""

    module: types.ModuleType
    files: dict[Path, bytes]

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"\0".join(self.files.values())).hexdigest()[:12]


_loaded: dict[str, Code] = {}


def file_of(source: str) -> Path | None:
    """The file that a source names, unless it names a package."""
    where = source.rpartition(":")[0]
    return Path(where) if where.endswith(".py") else None


def name_of(source: str) -> str:
    return source.rpartition(":")[2]


def _check(source: str) -> str:
    where, _, name = source.rpartition(":")
    if not name.isidentifier() or not where:
        raise ValueError(f"write FILE.py:NAME or package.module:NAME, not {source!r}")
    return f"{Path(os.path.expanduser(where)).resolve()}:{name}" if file_of(source) else source  # noqa: PTH111


Source = Annotated[str, pydantic.AfterValidator(_check)]


def find(source: str) -> Any:
    """The class or function that `source` names."""
    module, name = load(source).module, name_of(source)
    if not callable(value := getattr(module, name, None)):
        own = [
            n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        raise UsageError(f"{module.__file__} defines no {name!r}; {suggest(name, own)}")
    return value


def load(source: str) -> Code:
    """Imports a file once, and again if it changes, so that runs share their compilations."""
    where, path = source.rpartition(":")[0], file_of(source)
    if path and not path.is_file():
        raise UsageError(f"there is no file {path}")
    code = _loaded.get(where)
    if not code or (path and any(_read(file) != text for file, text in code.files.items())):
        with blaming(where):
            code = _loaded[where] = _run_file(path) if path else _import(where)
    return code


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Reports any failure as a mistake in `what`, at the last line of the user's that it passed."""
    try:
        yield
    except RunError:
        raise
    except Exception as error:
        folders = {Path(file).parent for file in [*_loaded, what] if file.endswith(".py")}
        files = {file for code in _loaded.values() for file in code.files}
        lines = [
            f'\n  File "{frame.filename}", line {frame.lineno}\n    {frame.line}'
            for frame in traceback.extract_tb((error.__cause__ or error).__traceback__)
            + traceback.extract_tb(error.__traceback__)
            if Path(frame.filename) in files
            or (Path(frame.filename).parent in folders and "train.py" not in frame.filename)
        ]
        cause = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
        if isinstance(error, SyntaxError):
            cause += f" ({error.filename}, line {error.lineno})"
        raise UsageError(f"{what}: {cause}{''.join(lines[-1:])}") from error


def _import(name: str) -> Code:
    module = importlib.import_module(name)
    return Code(module, {(file := Path(str(module.__file__))): _read(file)})


def _run_file(path: Path) -> Code:
    """Its neighbours are imported anew too, since others of the same names may be loaded."""
    module, folder = types.ModuleType(f"{path.stem}_{len(_loaded)}"), path.parent
    module.__file__, text, hidden = str(path), path.read_bytes(), _take_namesakes(folder)
    sys.modules[module.__name__] = module  # dataclasses look for it there
    sys.path.insert(0, str(folder))
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    importlib.invalidate_caches()
    try:
        exec(compile(text, path, "exec"), vars(module))
    finally:
        imported = _take_namesakes(folder)
        sys.modules.update(hidden)
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = writes
    files = sorted(Path(each.__file__ or "") for each in imported.values())
    return Code(module, {path: text} | {f: _read(f) for f in files if f.is_relative_to(folder)})


def _take_namesakes(folder: Path) -> dict[str, types.ModuleType]:
    """Removes from `sys.modules` the user's modules that have the name of something in `folder`."""

    def is_users(name: str) -> bool:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if not spec or not (spec.has_location or spec.submodule_search_locations):
            return False
        return not str(spec.origin).startswith((sys.prefix, sys.base_prefix))

    names = {entry.name.removesuffix(".py") for entry in folder.iterdir()} - set(PACKAGES)
    tops = set(filter(is_users, names))
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in tops}


def _read(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""
