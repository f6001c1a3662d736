"""Saves and restores a run with Orbax. docs/runs.md describes the format."""

from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from reglab.digest import sha256
from reglab.errors import RunError, UsageError

FORMAT = 1
KEEP = 2


class Checkpoints:
    """Each checkpoint is a pytree of arrays and a JSON record. Saves run in the background."""

    def __init__(self, folder: Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=KEEP, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder, options=options)

    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, tree: Any, record: dict[str, Any]) -> None:
        arrays = jax.device_get(_by_name(tree))
        record = record | {"format": FORMAT, "sha256": sha256(arrays)}
        items = {"arrays": ocp.args.StandardSave(arrays), "record": ocp.args.JsonSave(record)}
        self._manager.save(step, args=ocp.args.Composite(**items))

    def record(self, step: int) -> dict[str, Any]:
        record = self._restore(step, "record", ocp.args.JsonRestore())
        if record["format"] > FORMAT:
            raise UsageError(f"{self._manager.directory} was written by a newer reglab; upgrade it")
        return record

    def restore(self, step: int, like: Any) -> Any:
        """The arrays of `step`, in the structure of the pytree `like`."""
        arrays = self._restore(step, "arrays", ocp.args.StandardRestore())
        if sha256(arrays) != self.record(step)["sha256"]:  # Orbax itself misses a flipped bit
            raise self._damaged(step, "its checksum does not match")
        return jax.tree.unflatten(jax.tree.structure(like), [arrays[k] for k in _by_name(like)])

    def close(self) -> None:
        """Waits for the last save, which is otherwise lost."""
        self._manager.close()

    def _restore(self, step: int, item: str, how: Any) -> Any:
        try:
            return self._manager.restore(step, args=ocp.args.Composite(**{item: how}))[item]
        except Exception as error:  # Orbax raises a bare Exception for a truncated file
            raise self._damaged(step, error) from error

    def _damaged(self, step: int, cause: object) -> RunError:
        folder = self._manager.directory / str(step)
        return RunError(f"{folder} is damaged ({cause}); move it away to use the one before")


def _by_name(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=":"): leaf for path, leaf in leaves}
