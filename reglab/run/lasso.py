"""The control that fits a lone polynomial block with scikit-learn's Lasso, and no optimizer."""

import warnings
from typing import Any

import jax
import numpy as np

import bhreg
from reglab.data.source import check_size

SWEEPS = 100_000  # of coordinate descent, at most
TOLERANCE = 1e-8  # of the duality gap, as a share of the target's variance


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


def design(layer: Any, x: np.ndarray) -> np.ndarray:
    """What each coefficient multiplies, in float64."""
    check_size("the design matrix of lasso", 8 * len(x) * len(layer.basis))
    points, scales = np.asarray(layer.points(x)), np.asarray(layer.scales())
    with jax.enable_x64():
        return np.asarray(bhreg.monomials(points.astype(np.float64), layer.basis)) * scales
