"""`init_from`: starts a run from the matching variables of another run, or of a Flax file."""

from pathlib import Path
from typing import Any

import flax.serialization
import jax
import numpy as np

from reglab.base.errors import UsageError
from reglab.base.text import printable, warn
from reglab.models.sites import Variables
from reglab.run import checkpoints
from reglab.run.checkpoints import by_path


def read(path: Path) -> dict[str, Any]:
    """The arrays, by `collection:path`."""
    if path.is_dir():
        saved, damaged = checkpoints.newest(path / "checkpoints")
        if saved is None or damaged:
            raise UsageError(f"init_from: {path} is not a run whose newest checkpoint is sound")
        return saved.under(saved.chosen)
    try:
        tree = flax.serialization.msgpack_restore(path.read_bytes())
        return by_path(tree if "params" in tree else {"params": tree})
    except (OSError, ValueError, TypeError) as error:
        message = f"init_from needs a run's folder or a Flax .msgpack file: {path}: {error}"
        raise UsageError(message) from error


def start_from(path: Path, variables: Variables) -> Variables:
    """Takes each array with the same path and shape. A file's paths may leave out the block."""
    given, own = read(path), by_path(variables)
    taken = {}
    for name, array in own.items():
        collection, _, *inner = name.split(":")
        match = given.get(name, given.get(":".join([collection, *inner])))
        if match is not None and np.shape(match) == array.shape:
            taken[name] = np.asarray(match, array.dtype)
    if not any(name.startswith("params:") for name in taken):
        raise UsageError(
            f"init_from: no parameter of {path} has the path and shape of one here. It has "
            f"{_listing(given)}; the model has {_listing(own)}"
        )
    print(printable(f"Took {len(taken)} of the model's {len(own)} arrays from {path}"))
    if fresh := [name for name in own if name not in taken]:
        warn(f"init_from has no match for {_listing(fresh)}, which start anew")
    return jax.tree.unflatten(jax.tree.structure(variables), (own | taken).values())


def _listing(names: Any) -> str:
    shown = [name.replace(":", "/") for name in names]
    return ", ".join(shown[:6]) + f" and {len(shown) - 6} more" * (len(shown) > 6)
