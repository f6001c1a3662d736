"""The failures that the command reports in a sentence, without a traceback."""

import difflib
import sys
from collections.abc import Iterable

from reglab.base.text import printable


class RunError(Exception):
    """A run that could not go on."""

    exit_code = 1

    def __str__(self) -> str:
        return printable(super().__str__())


class UsageError(RunError):
    """A mistake in the command, the config or the data."""

    exit_code = 2


class Diverged(RunError):
    """A run whose loss, gradient or parameters stopped being finite."""


def storage_errors() -> tuple[type[Exception], ...]:
    """What a disk raises, and a bucket too once one is in use."""
    return OSError, *getattr(sys.modules.get("reglab.base.buckets"), "ERRORS", ())


def suggest(word: object, choices: Iterable[str]) -> str:
    """The nearest choice as a question, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(str(word).lower(), by_lower, n=1):
        return f"did you mean {by_lower[nearest[0]]!r}?"
    return f"choose from {', '.join(by_lower.values())}"
