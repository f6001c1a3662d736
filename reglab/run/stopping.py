"""Turns the signals of a terminal or a scheduler into an orderly stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from reglab.run import hosts

SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")]
_received: list[int] = []


class Stopped(KeyboardInterrupt):
    """Not an Exception, so that nothing that it interrupts takes it for a failure of its own."""

    def __init__(self, number: int, step: int | None = None) -> None:
        outcome = "stopped" if step is None else f"saved and stopped at step {step}"
        super().__init__(f"{signal.Signals(number).name}: {outcome}. The same command resumes")
        self.exit_code = 128 + number


def stop(number: int, frame: object) -> None:
    """The handler for the times when there is nothing to save."""
    _received.append(number)  # since Python drops an exception that lands in a finalizer
    raise Stopped(number)


@contextlib.contextmanager
def handling(handler: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # only it may handle signals
            stack.callback(_received.clear)
            for number in SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], int]]:
    """Yields a function that returns the signal that any process has received, or 0."""

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in _received:  # a second Ctrl-C
            raise Stopped(number)
        _received.append(number)

    hosts.gather(0)  # another may still be compiling
    with handling(note):
        yield lambda: max(hosts.gather(max(_received, default=0)))
