"""Turns SIGTERM and Ctrl-C into a request to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from reglab.base.errors import RunError
from reglab.run import hosts

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(RunError):
    def __init__(self, number: int, step: int) -> None:
        name = signal.Signals(number).name
        super().__init__(f"{name}: saved and stopped at step {step}. The same command resumes")
        self.exit_code = 128 + number


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], int]]:
    """Yields a function that returns the signal that any process has received, or 0.

    A second Ctrl-C stops at once. Enter this after `jax.distributed`, which takes over SIGTERM.
    """
    received = 0

    def note(number: int, frame: object) -> None:
        nonlocal received
        if received == number == signal.SIGINT:
            raise KeyboardInterrupt
        received = number

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # only it may handle signals
            for number in SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield lambda: max(hosts.gather(received))
