"""The command's `--evaluate`: scores a saved run on test data, and writes its predictions."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reglab import data
from reglab.base.errors import UsageError
from reglab.base.home import local_copy, local_path
from reglab.base.text import printable, warn
from reglab.config import configfile
from reglab.data import readers, tokens
from reglab.data.lazy import Lazy
from reglab.data.source import Part, blaming, check_arrays
from reglab.data.tables import Table
from reglab.inference import Run, load_run
from reglab.tasks import Classification

Places = dict[str, Any]  # a column that says which example each prediction is of
SETTLED = ("task", "standardize", "validation", "test", "split", "sample", "categories", "context")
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
    config = configfile.override(run.config, overrides).data
    settled = {key: getattr(run.config.data, key) for key in SETTLED}
    for key, value in settled.items():
        if getattr(config, key) != value:
            warn(f"data.{key} does nothing here, since it was settled when the run was trained")
    given = [text.partition("=")[0] for text in overrides]
    test, places = _examples(run, config.model_copy(update=settled), given)
    progress = f"step {run.best_step or run.step:,} of {run.config.steps:,}"
    print(printable(f"{test.name}: {len(test.x):,} test examples, with the model of {progress}"))
    if predictions:
        with blaming(test.name):
            _write(predictions, run, test.x, config.target if run.columns else (), places)
        print(printable(f"Wrote {predictions}"))
    elif test.y is None:
        raise UsageError(f"{test.name} has no targets to score against; add --predictions FILE")
    try:
        if test.y is not None:
            _score(run, test)
    except UsageError as error:
        if not predictions:
            raise
        warn(f"the predictions are not scored. {error}")


def _examples(run: Run, config: data.DataConfig, given: list[str]) -> tuple[Part, Places]:
    """The source that the command names, or else the run's own test examples."""
    is_named = "data.path" in given and "data.test_path" not in given
    if path := config.path if is_named else config.test_path:
        if not run.columns and "data.target" not in given:  # that is the training set's file
            config = config.model_copy(update={"target": ()})
        return _other(run, path, config)
    dataset = data.load(config.model_copy(update={"stream": True}), run.config.seed)
    source, rows = dataset.source, dataset.splits["test"]
    places = {"file": [source.files[row] for row in rows]} if source.files else {}
    if source.x_test is not None:
        return Part(source.name, source.x_test, source.y_test), places
    if dataset.sha256 != run.data_sha256:
        raise UsageError(
            f"{source.name} has changed, so the rows that were held out are not known. "
            "Name it as data.path to use all its rows"
        )
    return Part(source.name, *source.take(rows)), places or {"row": rows.tolist()}


def _other(run: Run, path: Path, config: data.DataConfig) -> tuple[Part, Places]:
    identifiers = run.columns.identifiers if run.columns else []
    text = [*run.columns.text_columns, *identifiers] if run.columns else []
    if isinstance(run.task, Classification) and isinstance(run.task.labels[0], str):
        text += config.target
    name, x, y = readers.read_test(local_copy(path), config, run.input_shape, text)
    if path == run.config.data.path and len(x) >= run.examples:
        warn("these examples include those that the run was trained on")
    if run.task.takes_ids and y is None:
        x, y = tokens.windows(name, x, config, config.context)
    check_arrays(name, {"x_test": x}, scan=not isinstance(x, Lazy))
    places: Places = {"file": x.items} if isinstance(x, Lazy) else {}
    for key in identifiers:
        if isinstance(x, Table) and (column := x.columns.get(key)):
            places[key] = column.decoded(column.levels, "").tolist()
    return Part(name, x, y), places


def _score(run: Run, test: Part) -> None:
    y = test.y[:]
    check_arrays(test.name, {"y_test": y})
    with blaming(test.name):
        scores = run.evaluate(test.x, y)
    for score, value in scores.items():
        print(f"test_{score} {value:.6g}")


def _new_file(path: Path) -> Path:
    if path.exists() or not path.parent.is_dir() or path.suffix.lower() not in (".csv", ".npy"):
        raise UsageError(
            f"--predictions needs a new .csv or .npy file in a folder that exists, but got {path}"
        )
    return path


def _write(path: Path, run: Run, x: Any, names: Sequence[str], places: Places) -> None:
    values = run.predict(x)
    if path.suffix.lower() == ".npy":
        with path.open("wb") as binary:  # given a name, NumPy would add .npy to .NPY
            np.save(binary, values)
        return
    if isinstance(run.task, Classification) and run.task.words:
        values = np.take(run.task.words, values)
    rows = values.reshape(len(values), -1)
    numbered = [f"prediction_{k}" for k in range(rows.shape[1])]
    header = [*places, *(names or (["prediction"] if values.ndim == 1 else numbered))]
    lines = ([*place, *row] for row, *place in zip(rows.tolist(), *places.values(), strict=True))
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_cell, line) for line in [header, *lines])


def _cell(value: object) -> object:
    """An apostrophe makes a spreadsheet show a label as text."""
    is_formula = isinstance(value, str) and FORMULA.match(value) and not NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
