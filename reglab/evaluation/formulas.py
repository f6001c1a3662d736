"""Writes a pruned block in the data's own units, as far as its place in the model allows."""

from typing import Any

import numpy as np

import bhreg
from reglab.base.scaling import Scaling
from reglab.data import Dataset
from reglab.models.model import Model
from reglab.tasks import Regression


def describe(
    pruned: bhreg.Pruned, layer: Any, index: int, model: Model, dataset: Dataset
) -> dict[str, Any]:
    """The `formulas` of the block's outputs, and a `legend` for their variables and values."""
    task, activation = dataset.task, model.stages[index].block.activation
    is_last = index == len(model.stages) - 1
    origin, units, names = np.zeros(layer.basis.n), np.asarray(layer.input_scales(), float), None
    if index == 0 and layer.normalize is not True:  # so the data's scaling can be undone
        origin, units = dataset.scaling.mean, units * dataset.scaling.std
        names = dataset.columns.names if dataset.columns else None
    alpha = pruned.basis.exponents()
    coeffs = np.asarray(pruned.coeffs).astype(str).astype(float)  # with no digits added
    coeffs /= (units**alpha).prod(1)[:, None]

    def text(coeffs: np.ndarray, constant: float) -> str:
        """The polynomial plus that constant, to as many digits as float32 has."""
        coeffs, varies = np.array([float(f"{c:.8g}") for c in coeffs]), alpha.any(1)
        constant += coeffs[~varies].sum()
        if not varies.any():
            return str(constant)
        basis = bhreg.basis_from_exponents(np.vstack([alpha[varies], 0 * alpha[0]]))
        return bhreg.formula(np.append(coeffs[varies], constant), basis, names=names, origin=origin)

    scaling = Scaling.identity(coeffs.shape[1])
    value = "logit of a class" if is_last else "block output"
    if is_last and isinstance(task, Regression):
        scaling, value = task.scaling, "prediction"
    formulas = [
        text(std * column, mean)
        if activation == "identity"
        else f"{mean} + {std}·{activation}({text(column, 0)})".removeprefix("0.0 + 1.0·")
        for column, mean, std in zip(coeffs.T, *scaling, strict=True)
    ]
    legend = "" if names else f"hj is {_variable(layer, index, dataset.scaling)}; "
    return {"formulas": formulas, "legend": f"{legend}each value is a {value}"}


def _variable(layer: Any, index: int, scaling: Scaling) -> str:
    """What hj stands for."""
    meaning, (mean, std) = "the block's input j" if index else "column j of the data", scaling
    if layer.normalize is not True:
        return meaning
    if index == 0 and (mean.any() or (std != 1).any()):
        meaning += f", less {mean.tolist()}[j], over {std.tolist()}[j]"
    return f"{meaning}, divided by the largest in size of these"
