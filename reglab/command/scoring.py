"""The command's `--evaluate`: scores a saved run on test data, and writes its predictions."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reglab import data
from reglab.base.errors import UsageError
from reglab.config import configfile
from reglab.inference import load_run


def evaluate(folder: str, overrides: Sequence[str], predictions: Path | None) -> None:
    if wrong := [text for text in overrides if not text.startswith("data.")]:
        raise UsageError(
            f"--evaluate takes data. keys only, such as data.path, but got {wrong[0]!r}"
        )
    if predictions and (predictions.exists() or predictions.suffix not in (".csv", ".npy")):
        raise UsageError(f"--predictions needs a new .csv or .npy file, but got {predictions}")
    run = load_run(folder)
    config = configfile.override(run.config, overrides)
    name, x, y = data.load_test(config.data, config.seed)
    progress = f"step {run.step:,} of {run.config.steps:,}"
    print(f"{name}: {len(x):,} test examples, with the model of {progress}")
    if y is None and not predictions:
        raise UsageError(f"{name} has no y_test to score against; add --predictions FILE")
    try:
        outputs = run.outputs(x)
        for score, value in run.score(outputs, y).items() if y is not None else ():
            print(f"test_{score} {value:.6g}")
        if predictions:
            _write(predictions, run.task.decode(outputs))
            print(f"Wrote {predictions}")
    except (ValueError, OSError) as error:
        raise UsageError(f"{name}: {error}") from error


def _write(path: Path, values: np.ndarray) -> None:
    if path.suffix == ".npy":
        np.save(path, values)
        return
    rows = values.reshape(len(values), -1)
    header = (
        ["prediction"] if values.ndim == 1 else [f"prediction_{k}" for k in range(rows.shape[1])]
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows.tolist()])
