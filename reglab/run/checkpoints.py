"""Saves and restores a run with Orbax. docs/runs.md describes the format."""

import hashlib
import json
import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from reglab.base.digest import json_sha256, sha256
from reglab.base.errors import RunError, UsageError, storage_errors
from reglab.base.home import is_bucket
from reglab.run import folders, lease, migration

FORMAT = 3
KEEP = 2
OVERHEAD = 2**20  # bytes, for the metadata
COMMITTED = "commit_success.txt"
LISTING = "files.json"  # the digest of each of a checkpoint's other files, as it was written
# Without a listing: how TensorStore names bytes that fail its checks, stop short, or are not there.
WRONG_BYTES = re.compile(r"\b(DATA_LOSS|OUT_OF_RANGE|NOT_FOUND|FAILED_PRECONDITION):")
GARBLED = (FileNotFoundError, KeyError, json.JSONDecodeError, UnicodeDecodeError)


class Checkpoint(NamedTuple):
    step: int
    arrays: dict[str, np.ndarray]
    record: dict[str, Any]

    @property
    def chosen(self) -> str:
        """The name of the variables that stand for the run: the best, if it keeps those."""
        return "best" if self.record["best"] else "state:variables"

    def under(self, name: str) -> dict[str, np.ndarray]:
        """The arrays of the tree that was saved under `name`, by their paths in it."""
        prefix = f"{name}:"
        return {k.removeprefix(prefix): a for k, a in self.arrays.items() if k.startswith(prefix)}

    def restore(self, name: str, like: Any) -> Any:
        """That tree, which must have the paths and the shapes of `like`."""
        saved, wanted = self.under(name), by_path(like)
        old, new = ({path: _describe(a) for path, a in tree.items()} for tree in (saved, wanted))
        changes = [
            f"{path.replace(':', '/')} was {old.get(path, 'absent')}, and is now "
            f"{new.get(path, 'absent')}"
            for path in new | old
            if old.get(path) != new.get(path)
        ]
        if changes:
            opening = "the saved variables do not fit the model's code; undo the change to it, or "
            raise UsageError("\n  ".join([opening + "add workdir=NEW:", *changes[:8]]))
        return jax.tree.unflatten(jax.tree.structure(like), [saved[path] for path in wanted])


class Damaged(Exception):
    """A checkpoint whose bytes are wrong."""


def save(folder: Path, step: int, trees: dict[str, Any], record: dict[str, Any]) -> None:
    """For the first process alone to call. A checkpoint appears whole or not at all."""
    import orbax.checkpoint as ocp  # slow to import, and the first steps do without

    arrays = jax.device_get(by_path(trees))
    # Checked first, because Orbax reports a full disk in pages of tracebacks from its threads.
    needed = sum(array.nbytes for array in arrays.values()) + OVERHEAD
    if not is_bucket(folder) and shutil.disk_usage(folder.parent).free < needed:
        raise RunError(
            f"the disk of {folder} is full: step {step} needs {needed / 2**20:,.0f} MiB. "
            "Free some space, and the same command resumes"
        )
    record = record | {"format": FORMAT, "step": step, "arrays_sha256": sha256(arrays)}
    record["sha256"] = json_sha256(record)
    items = ocp.args.Composite(
        arrays=ocp.args.StandardSave(arrays), record=ocp.args.JsonSave(record)
    )
    options = ocp.CheckpointManagerOptions(
        max_to_keep=KEEP,
        create=False,
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
    )
    lease.confirm()
    folder.mkdir(exist_ok=True)
    try:
        with ocp.CheckpointManager(folder, options=options) as manager:
            saved = manager.save(step, args=items)
    except Exception as error:  # a failed write comes up through TensorStore as several types
        raise RunError(
            f"cannot save step {step} in {folder}: {error}\nThe same command resumes"
        ) from error
    if not saved:
        raise RunError(f"cannot save step {step}: {folder} already has that step or a later one")
    folders.write(folder / str(step) / LISTING, _digests(folder / str(step)))


def steps_in(folder: Path) -> list[int]:
    """The newest first. Unlike `glob`, this does not take a folder it cannot list for empty."""
    try:
        # A bucket cannot rename, so there a checkpoint has its name before it is whole.
        whole = (p for p in folder.iterdir() if not is_bucket(p) or (p / COMMITTED).exists())
        return sorted((int(p.name) for p in whole if p.name.isdecimal()), reverse=True)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except storage_errors() as error:
        raise RunError(f"cannot read {folder}: {error}") from error


def newest(folder: Path) -> tuple[Checkpoint | None, dict[Path, str]]:
    """The newest sound checkpoint, and what is wrong with each after it. It changes nothing."""
    damaged: dict[Path, str] = {}
    for step in steps_in(folder):
        try:
            return _read(path := folder / str(step), step), damaged
        except (RunError, ImportError):
            raise
        except Exception as error:  # Orbax wraps what TensorStore raises in a bare Exception
            damaged[path] = _damage(path, error)
    return None, damaged


def _damage(path: Path, error: BaseException) -> str:
    """What is wrong with its bytes. Without evidence the run stops, since the error may pass."""
    while error.__cause__:
        error = error.__cause__
    try:
        found, written = _digests(path), folders.read_json(path / LISTING)
    except storage_errors() as refusal:  # Orbax takes a file that it may not see for a missing one
        error = refusal
    else:
        if changed := [name for name in written if found.get(name) != written[name]]:
            return f"{changed[0]} is not as it was written"
        is_garbled = isinstance(error, GARBLED) or WRONG_BYTES.search(str(error))
        if isinstance(error, Damaged) or (is_garbled and not written):
            return f"{error!s:.300}"
    raise RunError(
        f"cannot read {path}: {type(error).__name__}: {error!s:.300}\n"
        "Nothing was changed, and the same command tries again"
    )


def _digests(path: Path, prefix: str = "") -> dict[str, str]:
    digests: dict[str, str] = {}
    for entry in path.iterdir():
        if entry.is_dir():
            digests |= _digests(entry, f"{prefix}{entry.name}/")
        else:
            with entry.open("rb") as file:
                digests[prefix + entry.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def _read(path: Path, step: int) -> Checkpoint:
    """Orbax does not notice a flipped bit, so both items have a checksum."""
    import orbax.checkpoint as ocp
    from etils import epath

    record = json.loads((path / "record/metadata").read_bytes())
    if record.pop("sha256", None) != json_sha256(record) or record["step"] != step:
        raise Damaged("its record does not match its checksum")
    if record["format"] > FORMAT:
        raise UsageError(f"{path} was written by a newer reglab; upgrade to open it")
    # Not through a Checkpointer, which would wait for every other process to read it too.
    arrays = ocp.PyTreeCheckpointHandler().restore(epath.Path(path / "arrays"))
    if sha256(arrays) != record["arrays_sha256"]:
        raise Damaged("its arrays do not match their checksum")
    return Checkpoint(step, *migration.upgrade(arrays, record))


def _describe(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}"


def by_path(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=":"): leaf for path, leaf in leaves}
