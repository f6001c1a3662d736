"""What the user sees: an opening line, a progress bar or plain lines, and a closing table."""

import contextlib
import sys
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import jax
from rich import box, progress
from rich.console import Console
from rich.table import Table

from reglab.config import Config
from reglab.data import Dataset
from reglab.metrics import Row

HEADLINES = ("loss", "accuracy", "mse", "validation_accuracy", "validation_mse")


def opening(config: Config, data: Dataset, step: int) -> None:
    sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in data.splits.items())
    print(f"{data.name}: {sizes}; {data.inputs:,} inputs; {data.task}")
    action = f"Resuming at step {step:,} of" if step else "Training for"
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    print(f"{action} {config.steps:,} steps on {devices}", flush=True)
    optimizer = config.optimizer
    if (optimizer.horizon or 0) < config.steps and optimizer.schedule != "constant":
        print(
            f"warning: this run's schedule ends at step {optimizer.horizon:,}, and later steps use "
            f"{optimizer.final_fraction:.0%} of optimizer.lr. For a schedule over all "
            f"{config.steps:,} steps, start again with workdir=NEW",
            file=sys.stderr,
        )


@contextlib.contextmanager
def progress_bar(start: int, total: int) -> Iterator[Callable[[int, Row], None]]:
    """Yields a function to call with each step reached, and its row of metrics if it has one."""
    latest: Row = {}
    bar = progress.Progress(
        progress.BarColumn(bar_width=None),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.description}"),
    )
    task = bar.add_task("compiling", total=total, completed=start)

    def draw(step: int, row: Row) -> None:
        latest.update(row)
        bar.update(task, completed=step, description=_line(latest).replace("validation", "val"))

    def write(step: int, row: Row) -> None:
        if row:
            print(f"step {step}/{total}  {_line(row)}", flush=True)

    if sys.stdout and sys.stdout.isatty():
        with bar:
            yield draw
    else:
        yield write


def closing(config: Config, summary: dict[str, Any]) -> None:
    prefixes = ("validation_", "test_", "unpruned_test_")
    columns = [prefix for prefix in prefixes if f"{prefix}loss" in summary]
    table = Table("", *(c.replace("_", " ").strip() for c in columns), box=box.SIMPLE_HEAD)
    for name in (key.removeprefix("test_") for key in summary if key.startswith("test_")):
        values = (summary.get(column + name) for column in columns)
        table.add_row(name, *("" if value is None else f"{value:.4g}" for value in values))
    Console().print(table)
    for block, formulas in summary.get("formulas", {}).items():
        more = f" (and {len(formulas) - 1} more outputs)" * (len(formulas) > 1)
        print(f"Pruned {block}: {textwrap.shorten(formulas[0], 400)}{more}")
    print(
        f"Finished {summary['step']:,} steps at {summary['step_ms']:.2f} ms each, with "
        f"{summary['parameters']:,} parameters. The run is in {config.workdir}"
    )


def _line(row: Row) -> str:
    return "  ".join(f"{name} {row[name]:.4g}" for name in HEADLINES if name in row)
