"""Finds a run's formula with `bhreg.find`, and writes its record and its figures."""

from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

import bhreg
from reglab.base.drawing import png, scale
from reglab.base.errors import UsageError
from reglab.data import Dataset
from reglab.evaluation.scores import evenly_spaced
from reglab.run import folders

RECORD, SIZES, FIT = FILES = "formula.json", "formula_sizes.png", "formula_fit.png"
DRAWN = 2000  # test examples


def solve(folder: Path, data: Dataset, rows: np.ndarray, basis: bhreg.Basis) -> np.ndarray:
    """The coefficients that make a layer on `basis` predict as the formula of these rows does."""
    x, y = _raw(data, rows)
    try:
        names = data.columns.names if data.columns else None
        found = bhreg.find(x, y, degree=basis.degree, support=basis.support, names=names)
    except ValueError as error:
        raise UsageError(f"find: {error}") from error
    outputs = [_record(found, k) for k in range(y.shape[1])]
    folders.write(folder / RECORD, {"inputs": found.names, "outputs": outputs})
    x, y = _raw(data, evenly_spaced(data.splits["test"], DRAWN))
    folders.write(folder / SIZES, png(_draw_sizes, outputs))
    folders.write(folder / FIT, png(_draw_fit, y, found.predict(x)))
    mean, std = data.task.scaling  # type: ignore[attr-defined]
    coeffs = _standardized(found, basis, *data.scaling) - (basis.degrees() == 0)[:, None] * mean
    return coeffs / std / bhreg.output_scale(basis)


def figures(folder: Path) -> dict[str, Any]:
    """For the summary of a run that has a formula."""
    if not (outputs := folders.read_json(folder / RECORD).get("outputs")):
        return {}
    count = sum(len(output["terms"]) for output in outputs)
    return {"found": [output["formula"] for output in outputs], "pruned_parameters": count}


def _raw(data: Dataset, rows: np.ndarray) -> list[np.ndarray]:
    return [array.reshape(len(rows), -1) for array in data.source.take(rows)]


def _record(found: bhreg.Found, output: int) -> dict[str, Any]:
    used = found.coeffs[:, output] != 0
    parts = found.exponents, found.coeffs[:, output], found.standard_errors[:, output]
    keys = "exponents", "coefficient", "standard_error"
    terms = zip(*(part[used].tolist() for part in parts), strict=True)
    return {
        "formula": found.formula().splitlines()[output],
        "train_mse": found.error[output],
        "origin": found.origin.tolist(),
        "terms": [dict(zip(keys, term, strict=True)) for term in terms],
        "sizes": {
            size: {"formula": each.formula(), "train_mse": float(each.error)}
            for size, each in found.sizes(output).items()
        },
    }


def _standardized(
    found: bhreg.Found, basis: bhreg.Basis, mean: np.ndarray, std: np.ndarray
) -> Float[np.ndarray, "terms outputs"]:
    """The same polynomial of z = (x − mean)/std, whose terms do not cancel in float32."""
    # A term is looked up by the sum of a random number for each of its factors.
    marks = np.random.default_rng(0).integers(2**56, size=(basis.degree + 1, basis.n))
    marks[0] = 0
    keys = marks.ravel()[basis.factors].sum(1)
    order, coeffs = keys.argsort(), np.zeros((len(basis), found.coeffs.shape[1]))
    for alpha, row in zip(found.exponents, found.coeffs, strict=True):
        weights, wanted = np.ones(1), np.zeros(1, int)
        for j in np.flatnonzero(alpha):
            factor = np.polynomial.Polynomial([mean[j] - found.origin[j], std[j]]) ** alpha[j]
            weights = np.outer(weights, factor.coef).ravel()
            wanted = np.add.outer(wanted, marks[: len(factor), j]).ravel()
        coeffs[order[keys.searchsorted(wanted, sorter=order)]] += np.outer(weights, row)
    return coeffs


def _draw_sizes(figure: Any, outputs: list[dict[str, Any]]) -> None:
    axes = figure.add_subplot(xlabel="terms", ylabel="training MSE")
    axes.set_title("The best formula of each size; a ring marks the one chosen")
    for k, output in enumerate(outputs):
        errors = [each["train_mse"] for each in output["sizes"].values()]
        axes.plot(list(output["sizes"]), errors, ".-", label=f"target {k}")
        chosen = sum(any(term["exponents"]) for term in output["terms"])
        axes.plot(chosen, output["train_mse"], "ko", fillstyle="none", markersize=11)
    scale(axes, "y", np.concatenate([line.get_ydata() for line in axes.lines]))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend().set_visible(len(outputs) > 1)


def _draw_fit(figure: Any, y: np.ndarray, predicted: np.ndarray) -> None:
    axes = figure.add_subplot(xlabel="true", ylabel="predicted", title="On the test examples")
    axes.plot(y, predicted, ".", markersize=4)
    axes.axline((y.mean(), y.mean()), slope=1, color="grey", linewidth=1)
