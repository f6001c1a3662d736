"""Saves and restores a run with Orbax. docs/runs.md describes the format."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from reglab.base.digest import sha256
from reglab.base.errors import RunError, UsageError
from reglab.run import hosts

FORMAT = 2
KEEP = 2
OVERHEAD = 2**20  # bytes, for the metadata


class Checkpoint(NamedTuple):
    step: int
    arrays: dict[str, np.ndarray]
    record: dict[str, Any]

    def restore(self, name: str, like: Any) -> Any:
        """The pytree that was saved under `name`, or the part of it that `like` has."""
        leaves = [self.arrays[key] for key in _by_name({name: like})]
        return jax.tree.unflatten(jax.tree.structure(like), leaves)


def save(folder: Path, step: int, trees: dict[str, Any], record: dict[str, Any]) -> None:
    """Every process must call this. A checkpoint appears whole or not at all."""
    import orbax.checkpoint as ocp  # slow to import, and the first steps do without

    arrays = jax.device_get(_by_name(trees))
    # Checked first, because Orbax reports a full disk in pages of tracebacks from its threads.
    needed = sum(array.nbytes for array in arrays.values()) + OVERHEAD
    if any(hosts.gather(shutil.disk_usage(folder.parent).free < needed)):
        raise RunError(
            f"the disk of {folder} is full: step {step} needs {needed / 2**20:,.0f} MiB. "
            "Free some space, and the same command resumes"
        )
    record = record | {"format": FORMAT, "step": step, "arrays_sha256": sha256(arrays)}
    record["sha256"] = _checksum(record)
    items = ocp.args.Composite(
        arrays=ocp.args.StandardSave(arrays), record=ocp.args.JsonSave(record)
    )
    options = ocp.CheckpointManagerOptions(
        max_to_keep=KEEP, cleanup_tmp_directories=True, enable_async_checkpointing=False
    )
    try:
        with ocp.CheckpointManager(folder, options=options) as manager:
            saved = manager.save(step, args=items)
    except Exception as error:  # a failed write comes up through TensorStore as several types
        raise RunError(
            f"cannot save step {step} in {folder}: {error}\nThe same command resumes"
        ) from error
    if not saved:
        raise RunError(f"cannot save step {step}: {folder} already has that step or a later one")


def newest(folder: Path) -> tuple[Checkpoint | None, list[Path]]:
    """The newest sound checkpoint, and the damaged ones after it. It changes nothing."""
    damaged: list[Path] = []
    for step in sorted((int(p.name) for p in folder.glob("*") if p.name.isdecimal()), reverse=True):
        try:
            return _read(folder / str(step), step), damaged
        except (UsageError, ImportError):
            raise
        except Exception as error:  # Orbax raises a bare Exception for a truncated file
            damaged.append(folder / str(step))
            message = "warning: %s is damaged (%.200s); using the one before, if any"
            logging.getLogger(__name__).warning(message, damaged[-1], error)
    return None, damaged


def _read(path: Path, step: int) -> Checkpoint:
    """Orbax does not notice a flipped bit, so both items have a checksum."""
    import orbax.checkpoint as ocp

    with ocp.Checkpointer(ocp.JsonCheckpointHandler()) as reader:
        record = reader.restore(path / "record")
    if record.pop("sha256") != _checksum(record) or record["step"] != step:
        raise ValueError("its record does not match its checksum")
    if record["format"] > FORMAT:
        raise UsageError(f"{path} was written by a newer reglab; upgrade to open it")
    if record["format"] < FORMAT:
        raise UsageError(
            f"{path} is from before the first release, whose frames differ; train again"
        )
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as reader:
        arrays = reader.restore(path / "arrays")
    if sha256(arrays) != record["arrays_sha256"]:
        raise ValueError("its arrays do not match their checksum")
    return Checkpoint(step, arrays, record)


def _checksum(record: dict[str, Any]) -> str:
    return sha256(np.frombuffer(json.dumps(record, sort_keys=True).encode(), np.uint8))


def _by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=":"): leaf for path, leaf in leaves}
