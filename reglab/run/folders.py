"""Claims an output folder, and writes files that are whole or absent."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from reglab.base.errors import RunError, UsageError
from reglab.config.configfile import has_header
from reglab.run import hosts


@contextlib.contextmanager
def claim(folder: Path, header: str, outputs: Sequence[str]) -> Iterator[None]:
    """Locks `folder`, and reports a failure to write there. Every process must enter it."""
    with contextlib.ExitStack() as stack:
        hosts.on_first(lambda: stack.callback(_lock(folder, header, outputs).release))
        try:
            yield
        except OSError as error:
            raise RunError(
                f"cannot write to {folder}: {error}\nThe same command resumes"
            ) from error


def write(path: Path, content: str | bytes) -> None:
    """Replaces the file in one step, so that a killed run leaves the old or the new one whole."""
    if hosts.is_first():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """A result that can be made again, or nothing if its file is missing or cut short."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def check_owner(folder: Path, header: str, outputs: Sequence[str]) -> bool:
    """Whether its config.yaml starts with `header`. If not, it must have none of `outputs`."""
    try:
        is_ours = (marker := folder / "config.yaml").is_file() and has_header(marker, header)
        if not is_ours and (taken := [name for name in outputs if (folder / name).exists()]):
            raise UsageError(f"workdir {folder} has a {taken[0]} that this command did not write")
    except OSError as error:
        raise UsageError(f"cannot read workdir {folder}: {error}") from error
    return is_ours


def _lock(folder: Path, header: str, outputs: Sequence[str]) -> filelock.BaseFileLock:
    is_ours = check_owner(folder, header, outputs)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (lock := filelock.FileLock(folder / ".lock", timeout=0)).acquire()
        if not is_ours:
            write(folder / "config.yaml", header)
    except filelock.Timeout as error:
        raise UsageError(f"workdir {folder} is in use by another run") from error
    except OSError as error:
        raise UsageError(f"cannot write to workdir {folder}: {error}") from error
    return lock
