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
        missing = (self.coordinator, self.count, self.index).count(None)
        if missing in (1, 2) and not self.detect and self.count != 1:
            raise ValueError("give coordinator, count and index, or else detect: true")
        for address in filter(None, (self.coordinator, self.bind)):
            _, colon, port = address.rpartition(":")
            if not (colon and port.isdecimal() and 0 < int(port) < 2**16):
                raise ValueError(f"an address is written HOST:PORT, but got {address!r}")
        return self
