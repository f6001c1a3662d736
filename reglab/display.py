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
    pace = f" {config.steps:,} steps at {ms:.2f} ms each," if (ms := summary.get("step_ms")) else ""
    print(
        f"Finished{pace} with {summary['parameters']:,} parameters. The run is in {config.workdir}"
    )


def _line(row: Row, label: str) -> str:
    return "  ".join([label, *(f"{n} {row[n]:.4g}" for n in HEADLINES if n in row)]).strip()
