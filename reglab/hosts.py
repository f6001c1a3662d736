"""The processes of a run, and their devices. Each process holds a whole copy of the state."""

import hashlib
from collections.abc import Callable
from typing import Self, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from pydantic import NonNegativeInt, PositiveInt, model_validator

from reglab.errors import RunError, UsageError
from reglab.schema import Section

AXIS = "devices"
T = TypeVar("T")


class HostsConfig(Section):
    detect: bool = False
    coordinator: str | None = None
    count: PositiveInt | None = None
    index: NonNegativeInt | None = None
    bind: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.detect and None in (self.coordinator, self.count, self.index):
            raise ValueError("give coordinator, count and index, or else detect: true")
        for address in filter(None, (self.coordinator, self.bind)):
            if not address.rpartition(":")[2].isdecimal() or ":" not in address:
                raise ValueError(f"an address is written HOST:PORT, but got {address!r}")
        return self

    def connect(self) -> None:
        """Joins the other processes. It must come before any JAX computation."""
        try:
            jax.distributed.initialize(
                self.coordinator,
                self.count,
                self.index,
                cluster_detection_method=None if self.detect else "deactivate",
                coordinator_bind_address=self.bind or self.coordinator,
            )
        except ValueError as error:
            raise UsageError(f"hosts: {error}") from error


def sharding(*axes: str) -> jax.NamedSharding:
    """A copy on each of this process's devices, or with `AXIS`, the first axis split among them."""
    return jax.NamedSharding(jax.sharding.Mesh(jax.local_devices(), AXIS), jax.P(*axes))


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
