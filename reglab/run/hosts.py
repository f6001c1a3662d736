"""The processes of a run, and their devices. Each process holds a whole copy of the state."""

import hashlib
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from reglab.base.errors import RunError, UsageError

T = TypeVar("T")


def is_first() -> bool:
    """Whether this is the process that writes the logs."""
    return jax.process_index() == 0


def gather(number: int) -> list[int]:
    """Every process's `number`. All must call it, so it also makes them wait for each other."""
    if jax.process_count() == 1:
        return [number]
    return multihost_utils.process_allgather(np.int32(number)).tolist()


def all_equal(text: str) -> bool:
    return len(set(gather(int.from_bytes(hashlib.sha256(text.encode()).digest()[:3])))) == 1


def on_first(action: Callable[[], T]) -> T | None:
    """Runs `action` in the first process. If that fails, the others stop too and do not hang."""
    try:
        result = action() if is_first() else None
    except RunError:
        gather(1)
        raise
    if any(gather(0)):
        raise UsageError("the first process could not start the run; its output says why")
    return result
