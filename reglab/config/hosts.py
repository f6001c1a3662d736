"""The `hosts` section of a config."""

from typing import Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from reglab.base.schema import Section


class HostsConfig(Section):
    detect: bool = False
    coordinator: str | None = None
    count: PositiveInt | None = None
    index: NonNegativeInt | None = None
    bind: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        is_given = None not in (self.coordinator, self.count, self.index)
        if not (is_given or self.detect or self.count == 1):
            raise ValueError("give coordinator, count and index, or else detect: true")
        for address in filter(None, (self.coordinator, self.bind)):
            if not address.rpartition(":")[2].isdecimal() or ":" not in address:
                raise ValueError(f"an address is written HOST:PORT, but got {address!r}")
        return self
