"""Makes users' text safe to show."""

import contextlib
import logging
import re
import reprlib
from collections.abc import Iterator

# C0 but for newline and tab, DEL, C1, the marks that reorder or break a line, and lone surrogates.
_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
LOGGER = logging.getLogger("reglab")
_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxstring = 2, 80


def printable(text: object) -> str:
    """`text` with each character that a terminal would obey written as its escape."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def warn(text: str) -> None:
    LOGGER.warning("warning: %s", printable(text))


@contextlib.contextmanager
def warning_once() -> Iterator[None]:
    """Inside this, a warning is not repeated."""
    first: dict[str, logging.LogRecord] = {}

    def is_new(record: logging.LogRecord) -> bool:
        return first.setdefault(record.getMessage(), record) is record

    LOGGER.addFilter(is_new)
    try:
        yield
    finally:
        LOGGER.removeFilter(is_new)


def brief(value: object) -> str:
    """The repr of a value of any size, cut to about a line."""
    return _SHORT.repr(value)
