"""Claims an output folder, and writes files that are whole or absent."""

import contextlib
import json
import secrets
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from reglab.base.errors import RunError, UsageError, storage_errors
from reglab.base.home import is_bucket
from reglab.config.configfile import has_header
from reglab.run import hosts, lease


class Busy(UsageError):
    """A folder that another process holds."""


@contextlib.contextmanager
def hold(folder: Path, outwait: Collection[str] = ()) -> Iterator[None]:
    """Leases `folder`, and reports a failure to write there. Every process must enter it."""
    with contextlib.ExitStack() as stack:
        try:
            is_busy = hosts.is_first() and not stack.enter_context(lease.hold(folder, outwait))
        except storage_errors() as error:
            is_absent = is_bucket(folder) and isinstance(error, FileNotFoundError)
            cause = "its bucket does not exist" if is_absent else error
            raise UsageError(f"cannot write to workdir {folder}: {cause}") from error
        if any(hosts.gather(is_busy)):
            raise Busy(f"workdir {folder} is in use by another run")
        try:
            yield
        except storage_errors() as error:
            message = f"cannot write to {folder}: {error}\nThe same command resumes"
            raise RunError(message) from error


def write(path: Path, content: str | bytes | dict[str, Any]) -> None:
    """Replaces the file in one step, so that a killed run leaves the old or the new one whole."""
    if isinstance(content, dict):
        content = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    if hosts.is_first():
        lease.confirm()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path if is_bucket(path) else path.with_name(f".{path.name}.partial")
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        if partial != path:
            partial.replace(path)


def read_json(path: Path) -> dict[str, Any]:
    """A result that can be made again, or nothing if its file is missing or cut short."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def check_owner(folder: Path, header: str, outputs: Sequence[str]) -> bool:
    """Whether its config.yaml starts with `header`. If not, it must have none of `outputs`."""
    if is_bucket(folder) and set("*?[#") & set(str(folder)):  # its clients give these a meaning
        raise UsageError(f"a workdir in a bucket cannot have *, ?, [ or # in its name: {folder}")
    try:
        if folder.is_file():
            raise NotADirectoryError("it is a file")
        # In this order, since another worker may be writing them, and config.yaml comes first.
        taken = [name for name in outputs if (folder / name).exists()]
        is_ours = (marker := folder / "config.yaml").is_file() and has_header(marker, header)
    except Exception as error:  # a bucket's errors have no common class
        raise UsageError(f"cannot read workdir {folder}: {error}") from error
    if taken and not is_ours:
        raise UsageError(f"workdir {folder} has a {taken[0]} that this command did not write")
    return is_ours


def is_shared(folder: Path) -> bool:
    """By a name that no host has looked for, since NFS goes on calling such a one missing."""
    probe = folder / f".probe-{hosts.gather(secrets.randbits(31))[0]}"
    write(probe, "")
    folder.mkdir(parents=True, exist_ok=True)  # which makes NFS look again
    hosts.gather(0)
    is_seen = all(hosts.gather(probe.exists()))
    if hosts.is_first():
        probe.unlink()
    return is_seen
