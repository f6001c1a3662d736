"""A progress bar on a terminal, and plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rich import progress
from rich.console import Console

from reglab.base.scores import Row
from reglab.base.text import printable

HEADLINES = ("loss", "accuracy", "mse", "validation_accuracy", "validation_mse")


@contextlib.contextmanager
def progress_bar(start: int, total: int, unit: str = "step") -> Iterator[Callable[..., None]]:
    """Yields a function to call with each step reached, any row of metrics, and any label."""
    latest: Row = {}
    bar = progress.Progress(
        progress.BarColumn(bar_width=None),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(file=sys.stdout),
    )
    task = bar.add_task("compiling", total=total, completed=start)

    def draw(step: int, row: Row, label: str = "") -> None:
        latest.update(row)
        bar.update(
            task, completed=step, description=_line(latest, label).replace("validation", "val")
        )

    def write(step: int, row: Row, label: str = "") -> None:
        if row:
            print(f"{unit} {step}/{total}  {_line(row, label)}", flush=True)

    if sys.stdout and sys.stdout.isatty():
        with bar:
            yield draw
    else:
        yield write


def tracked(items: Iterable[Any], total: int, label: str) -> Iterator[Any]:
    """The items, with a line every few seconds if they are slow to come."""
    shown, pause = time.monotonic(), 2.0
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() > shown + pause:
            print(printable(f"{label}: {done / total:.0%}"), file=sys.stderr, flush=True)
            shown, pause = time.monotonic(), min(2 * pause, 30)


def _line(row: Row, label: str) -> str:
    scores = (f"{name} {row[name]:.4g}" for name in HEADLINES if name in row)
    return "  ".join([printable(label), *scores]).strip()
