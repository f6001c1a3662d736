"""The command's `--evaluate`: scores a saved run on test data, and writes its predictions."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reglab import data
from reglab.base.errors import UsageError
from reglab.base.home import local_path
from reglab.base.text import printable, warn
from reglab.config import configfile
from reglab.data.source import check_arrays
from reglab.inference import Run, load_run

FORMULA = re.compile(r"[\t\r]|\s*[-+=@－＋＝＠].", re.DOTALL)  # what a spreadsheet would run
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def evaluate(
    folder: str, overrides: Sequence[str], predictions: Path | None, trust_code: bool
) -> None:
    if wrong := [text for text in overrides if not text.startswith("data.")]:
        raise UsageError(
            f"--evaluate takes data. keys only, such as data.path, but got {wrong[0]!r}"
        )
    predictions = predictions and _new_file(local_path(predictions))
    run = load_run(folder, trust_code=trust_code)
    config = configfile.override(run.config, overrides)
    for key in ("task", "standardize", "validation"):
        if getattr(config.data, key) != getattr(run.config.data, key):
            warn(f"data.{key} does nothing here, since it was settled when the run was trained")
    name, x, y = data.load_test(config.data, config.seed)
    progress = f"step {run.best_step or run.step:,} of {run.config.steps:,}"
    print(printable(f"{name}: {len(x):,} test examples, with the model of {progress}"))
    if y is None and not predictions:
        raise UsageError(f"{name} has no y_test to score against; add --predictions FILE")
    try:
        outputs = run.outputs(x)
        if predictions:
            _write(predictions, run.task.decode(outputs))
            print(printable(f"Wrote {predictions}"))
    except (ValueError, OSError) as error:
        raise UsageError(f"{name}: {error}") from error
    try:
        if y is not None:
            _score(run, name, outputs, y)
    except UsageError as error:
        if not predictions:
            raise
        warn(f"the predictions are not scored. {error}")


def _score(run: Run, name: str, outputs: np.ndarray, y: np.ndarray) -> None:
    check_arrays(name, {"y_test": y})
    try:
        for score, value in run.score(outputs, y).items():
            print(f"test_{score} {value:.6g}")
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from error


def _new_file(path: Path) -> Path:
    if path.exists() or not path.parent.is_dir() or path.suffix.lower() not in (".csv", ".npy"):
        raise UsageError(
            f"--predictions needs a new .csv or .npy file in a folder that exists, but got {path}"
        )
    return path


def _write(path: Path, values: np.ndarray) -> None:
    if path.suffix.lower() == ".npy":
        with path.open("wb") as binary:  # given a name, NumPy would add .npy to .NPY
            np.save(binary, values)
        return
    rows = values.reshape(len(values), -1)
    header = (
        ["prediction"] if values.ndim == 1 else [f"prediction_{k}" for k in range(rows.shape[1])]
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *(map(_cell, row) for row in rows.tolist())])


def _cell(value: object) -> object:
    """An apostrophe makes a spreadsheet show a label as text."""
    is_formula = isinstance(value, str) and FORMULA.match(value) and not NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
