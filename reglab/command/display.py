"""What the user sees: an opening line, a progress bar or plain lines, and a closing table."""

import math
import textwrap
from typing import Any

import jax
from rich import box
from rich.console import Console
from rich.table import Table

from reglab.base.text import printable, warn
from reglab.config.settings import Config
from reglab.data import Dataset
from reglab.data.tables import listed
from reglab.tasks import Classification

LONGEST_FORMULAS = 2000  # characters, on the terminal


def describe(config: Config, data: Dataset) -> None:
    sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in data.splits.items())
    inputs = f"{math.prod(data.input_shape):,} inputs" + ", streamed" * data.streams
    print(printable(f"{data.source.name}: {sizes}; {inputs}; {data.task}"))
    lines = [*_held_out(config, data), *(data.columns.report() if data.columns else [])]
    if isinstance(data.task, Classification) and isinstance(data.task.labels[0], str):
        lines.append(f"classes: {listed(list(map(str, data.task.labels)), 12)}")
    for line in lines:
        print(printable(f"  {line}"))


def opening(config: Config, data: Dataset, step: int) -> None:
    describe(config, data)
    action = f"Resuming at step {step:,} of" if step else "Training for"
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    print(f"{action} {config.steps:,} steps on {devices}", flush=True)
    optimizer = config.optimizer
    if (warmup := optimizer.warmup_for(config.steps)) != optimizer.warmup_steps:
        warn(f"warmup_steps={optimizer.warmup_steps} would fill the run, so it is cut to {warmup}")
    if (optimizer.horizon or config.steps) < config.steps and optimizer.schedule != "constant":
        warn(
            f"optimizer.horizon is {optimizer.horizon:,}, so later steps use "
            f"{optimizer.final_fraction:.0%} of optimizer.lr"
        )


def _held_out(config: Config, data: Dataset) -> list[str]:
    if data.source.x_test is not None:
        return []
    if config.data.group:
        how = f"as whole groups of {config.data.group}"
    elif config.data.split == "last":
        how = "from the end"
    else:
        how = "at random" + ", class by class" * isinstance(data.task, Classification)
    return [f"The test examples are held out {how}; see data.split and data.test_path"]


def closing(config: Config, summary: dict[str, Any]) -> None:
    prefixes = ("validation_", "test_", "unpruned_test_")
    columns = [prefix for prefix in prefixes if f"{prefix}loss" in summary]
    table = Table("", *(c.replace("_", " ").strip() for c in columns), box=box.SIMPLE_HEAD)
    # The methods' diagnostics, whose names have a slash, are left to summary.json.
    for name in (key[5:] for key in summary if key.startswith("test_") and "/" not in key):
        values = (summary.get(column + name) for column in columns)
        table.add_row(name, *("" if value is None else f"{value:.4g}" for value in values))
    Console().print(table)
    if (step := summary.get("best_step")) is not None:
        print(f"These are the scores of step {step:,}, the best by {config.keep_best}")
    for k, formula in enumerate(summary.get("found", [])):
        name = config.data.target[k] if k < len(config.data.target) else "y"
        print(printable(f"{name} = {formula}"))
    for block, formulas in summary.get("formulas", {}).items():
        if sum(map(len, formulas)) > LONGEST_FORMULAS:  # a part of one would be a wrong one
            print(f"Pruned {block}: its formulas are in summary.json")
            continue
        print(*(printable(f"Pruned {block}: {formula}") for formula in formulas), sep="\n")
        if legend := summary.get("formula_legends", {}).get(block):
            print(textwrap.shorten(f"where {legend}", LONGEST_FORMULAS))
    unpruned = summary.get("unpruned_validation_loss", math.inf)
    if summary.get("validation_loss", 0) > 2 * unpruned + 0.01:
        warn("pruning more than doubled the validation loss; a larger prune needs no training")
    pace = f" {config.steps:,} steps at {ms:.2f} ms each," if (ms := summary.get("step_ms")) else ""
    size = f"{summary['pruned_parameters' if 'found' in summary else 'parameters']:,} parameters"
    print(printable(f"Finished{pace} with {size}. The run is in {config.workdir}"))
