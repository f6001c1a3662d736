"""The `hosts` section of a config."""

from typing import Self

import jax
from pydantic import NonNegativeInt, PositiveInt, model_validator

from reglab.base.errors import UsageError
from reglab.base.schema import Section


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
