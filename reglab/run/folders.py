"""Claims an output folder, and writes files that are whole or absent."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from reglab.base.errors import RunError, UsageError
from reglab.run import hosts


@contextlib.contextmanager
def claim(folder: Path, header: str, outputs: Sequence[str]) -> Iterator[None]:
    """Locks `folder`, and reports a failure to write there. Every process must enter it.

    A folder is ours if its config.yaml starts with `header`, or if it has none of `outputs`.
    """
    with contextlib.ExitStack() as stack:
        hosts.on_first(lambda: stack.callback(_lock(folder, header, outputs).release))
        try:
            yield
        except OSError as error:
            raise RunError(
                f"cannot write to {folder}: {error}\nThe same command resumes"
            ) from error


def write(path: Path, text: str) -> None:
    """Replaces the file in one step, so that a killed run leaves the old or the new one whole."""
    if hosts.is_first():
        partial = path.with_name(f".{path.name}.partial")
        partial.write_bytes(text.encode())
        partial.replace(path)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """A result that can be made again, or nothing if its file is missing or cut short."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _lock(folder: Path, header: str, outputs: Sequence[str]) -> filelock.BaseFileLock:
    marker, lock = folder / "config.yaml", filelock.FileLock(folder / ".lock", timeout=0)
    try:
        is_ours = marker.is_file() and marker.read_bytes().startswith(header.encode())
        if not is_ours and (taken := [name for name in outputs if (folder / name).exists()]):
            raise UsageError(f"workdir {folder} has a {taken[0]} that this command did not write")
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
        if not is_ours:
            write(marker, header)
    except filelock.Timeout as error:
        raise UsageError(f"workdir {folder} is in use by another run") from error
    except OSError as error:
        raise UsageError(f"cannot write to workdir {folder}: {error}") from error
    return lock
