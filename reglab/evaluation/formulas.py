"""Writes a pruned block in the data's own units, as far as its place in the model allows."""

from typing import Any

import numpy as np

import bhreg
from reglab.data import Dataset
from reglab.models.model import Model
from reglab.tasks import Regression


def describe(
    pruned: bhreg.Pruned, layer: Any, index: int, model: Model, dataset: Dataset
) -> dict[str, Any]:
    """The `formulas` of the block's outputs, and a `legend` for their variables and values."""
    coeffs, alpha = (
        np.asarray(pruned.coeffs).astype(str).astype(np.float64),
        pruned.basis.exponents(),
    )
    origin, units = np.zeros(layer.basis.n), np.asarray(layer.input_scales(), np.float64)
    inputs, (mean, std) = "the block's input j", dataset.scaling
    names = None
    if index == 0 and layer.normalize is not True:
        names = dataset.columns and dataset.columns.names
        inputs, origin, units = "column j of the data", mean, units * std
    elif index == 0:
        inputs = "column j of the data"
        if mean.any() or (std != 1).any():
            inputs += f", less {mean.tolist()}[j], over {std.tolist()}[j]"
    if layer.normalize is True:
        inputs += ", divided by the largest in size of these"
    coeffs = coeffs / (units**alpha).prod(1)[:, None]

    task, activation = dataset.task, model.stages[index].block.activation
    is_last, (shifts, factors) = index == len(model.stages) - 1, np.zeros((2, coeffs.shape[1]))
    factors += 1
    if is_last and isinstance(task, Regression):
        shifts, factors = task.scaling
    texts = []
    for column, shift, factor in zip(coeffs.T, shifts, factors, strict=True):
        if activation == "identity":
            texts.append(_shifted(factor * column, alpha, origin, shift, names))
        else:
            inner = _shifted(column, alpha, origin, 0, names)
            texts.append(f"{shift} + {factor}·{activation}({inner})".removeprefix("0.0 + 1.0·"))
    values = "prediction" if isinstance(task, Regression) else "logit of a class"
    legend = f"hj is {inputs}; " * (not names)
    legend += f"each value is a {values if is_last else 'block output'}"
    return {"formulas": texts, "legend": legend}


def _shifted(
    coeffs: np.ndarray, alpha: np.ndarray, origin: np.ndarray, shift: float, names: Any
) -> str:
    """The polynomial plus `shift`, which joins its constant."""
    coeffs = np.array([float(f"{c:.8g}") for c in coeffs])  # as many digits as float32 has
    is_constant = ~alpha.any(1)
    constant = coeffs[is_constant].sum() + shift
    if is_constant.all():
        return str(constant)
    basis = bhreg.basis_from_exponents(np.vstack([alpha[~is_constant], 0 * alpha[0]]))
    return bhreg.formula(
        np.append(coeffs[~is_constant], constant), basis, names=names, origin=origin
    )
