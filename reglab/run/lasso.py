"""The control that fits a lone polynomial block with scikit-learn's Lasso, and no optimizer."""

import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

import bhreg
from reglab.base import compiling, devices
from reglab.data.source import check_size
from reglab.models.model import Model, with_block
from reglab.models.sites import Variables
from reglab.run.summary import conclude
from reglab.run.workdir import Workdir

SWEEPS = 100_000  # of coordinate descent, at most
TOLERANCE = 1e-8  # of the duality gap, as a share of the target's variance


class State(NamedTuple):
    variables: Variables


def fit(workdir: Workdir) -> dict[str, Any]:
    """Solves for the layer's coefficients, unless they are saved, and returns the summary."""
    config, model, figures = workdir.config, workdir.model, {}
    rows = workdir.data.splits["train"]
    check_size("the training split of lasso", 8 * len(rows) * workdir.data.example_numbers)
    x, y = workdir.data.take(rows[np.arange(len(rows))])
    variables = _init(model, jax.random.key(0), x.astype(np.float32))
    if workdir.step < config.steps:
        layer = model.bind(variables, 0)
        check_size("the design matrix of lasso", 8 * len(x) * len(layer.basis))
        coeffs, converged = solve(_design(layer, x), y.astype(np.float64), config.lasso or 0)
        params = {"coeffs": coeffs.astype(np.float32)}
        variables = with_block(variables, model.stages[0].name, {"params": params})
        figures["lasso_converged"] = float(converged)
    state = workdir.begin(State(variables))
    if workdir.step < config.steps:
        state = State(jax.device_put(variables, devices.sharding()))
        workdir.save(config.steps, state)
    return conclude(workdir, state.variables, {}, figures)


def solve(design: np.ndarray, y: np.ndarray, alpha: float) -> tuple[np.ndarray, bool]:
    """Minimises MSE/2 + α·Σ|c|, with each column and target at a spread of 1, so in any units.

    A constant column is the intercept, and is not penalised.
    """
    from sklearn import exceptions, linear_model  # slow to import, and most runs do without

    is_constant = np.ptp(design, axis=0) == 0
    intercept = np.flatnonzero(is_constant & (design[0] != 0))[:1]
    means = [a.mean(0) * len(intercept) for a in (design, y)]
    design, y = np.where(is_constant, 0, design - means[0]), y - means[1]
    spreads = [np.where(a.any(0), np.sqrt((a**2).mean(0)), 1) for a in (design, y)]
    solver = linear_model.Lasso(
        alpha,
        fit_intercept=False,
        max_iter=SWEEPS,
        tol=TOLERANCE,
        precompute=len(y) > len(design.T),
    )
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        solver.fit(design / spreads[0], y / spreads[1])
    coeffs = solver.coef_.reshape(y.shape[1], -1).T * spreads[1] / spreads[0][:, None]
    coeffs[intercept] = (means[1] - means[0] @ coeffs) / means[0][intercept, None]
    return coeffs, np.max(solver.n_iter_) < SWEEPS


def _design(layer: Any, x: np.ndarray) -> np.ndarray:
    """What each coefficient multiplies, in float64."""
    points, scales = np.asarray(layer.points(x)), np.asarray(layer.scales())
    with jax.enable_x64():
        return np.asarray(bhreg.monomials(points.astype(np.float64), layer.basis)) * scales


_init = jax.jit(Model.init, compiler_options=compiling.QUICKLY)
