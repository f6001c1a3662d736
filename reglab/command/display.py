"""What the user sees: an opening line, a progress bar or plain lines, and a closing table."""

import sys
import textwrap
from typing import Any

import jax
from rich import box
from rich.console import Console
from rich.table import Table

from reglab.config.settings import Config
from reglab.data import Dataset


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
