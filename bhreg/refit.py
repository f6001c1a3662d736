"""Fits sets of a design matrix's columns to a loss, in float64."""

import bisect
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Array, Float

Loss = Callable[[Array, Any], Array]
Values = Float[np.ndarray, "examples outputs"]
SQUARED_ERROR = Partial(optax.squared_error)
TOLERANCE = 1e-4  # a descent stops when about this share of the error is left to fit


class Sample(NamedTuple):
    """One split: each column's value on each example, and the loss of values shaped `like`."""

    design: Float[np.ndarray, "examples columns"]
    loss: Partial
    targets: Any
    like: jax.ShapeDtypeStruct

    def losses(self, weights: np.ndarray) -> Float[np.ndarray, " examples"]:
        return self.losses_of(self.design @ weights)

    def losses_of(self, values: Values) -> Float[np.ndarray, " examples"]:
        if self.loss is SQUARED_ERROR:  # not in JAX, so that a target keeps all its digits
            return np.mean((values - self.targets) ** 2, 1)
        return np.asarray(_losses(self.loss, self._cast(values), self.targets), float)

    def with_slopes(self, weights: np.ndarray) -> tuple[Float[np.ndarray, " examples"], Values]:
        values = self.design @ weights
        losses, slopes = _losses_and_slopes(self.loss, self._cast(values), self.targets)
        return np.asarray(losses, float), np.asarray(slopes, float).reshape(values.shape)

    def _cast(self, values: Values) -> np.ndarray:
        return values.reshape(self.like.shape).astype(self.like.dtype)


class Fit(NamedTuple):
    """A fit by some columns: its coefficients, 0 for the others, and each example's loss."""

    columns: list[int]
    coeffs: Float[np.ndarray, "columns outputs"]
    train: Float[np.ndarray, " examples"]
    validation: Float[np.ndarray, " held_out"]


class Refitter:
    """Fits any set of columns on `train`.

    For the squared error a fit is exact. Any other loss descends from the fit closest to the values
    `start`, and keeps its last iterate within one standard error of its best on `validation`, which
    stops a separable classifier from diverging.
    """

    def __init__(self, train: Sample, validation: Sample, iterations: int) -> None:
        self.train, self.validation, self.iterations = train, validation, iterations
        self.q, self.triangle = np.linalg.qr(train.design)  # once, so that each set's SVD is small

    def __call__(self, columns: list[int], start: Values) -> Fit:
        train, validation = self.train, self.validation
        design, whitening = self._whiten(columns)
        weights = design.T @ (train.targets if train.loss is SQUARED_ERROR else start) / len(design)
        if train.loss is not SQUARED_ERROR:
            held_out = validation._replace(design=validation.design[:, columns] @ whitening)
            weights = _descend(weights, train._replace(design=design), held_out, self.iterations)
        coeffs = np.zeros((train.design.shape[1], start.shape[1]))
        coeffs[columns] = whitening @ weights
        return Fit(columns, coeffs, train.losses(coeffs), validation.losses(coeffs))

    def _whiten(self, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Orthogonal columns of mean square 1 with the same span, and the map that gives them.

        Monomials are nearly collinear, which would stall a descent.
        """
        norms = np.linalg.norm(self.triangle[:, columns], axis=0)
        norms[norms == 0] = 1
        u, s, vt = np.linalg.svd(self.triangle[:, columns] / norms, full_matrices=False)
        rank, root = np.sum(s > 1e-13), len(self.q) ** 0.5
        return root * self.q @ u[:, :rank], root * vt[:rank].T / s[:rank] / norms[:, None]


def near_best(losses: list[np.ndarray], errors: float = 1, slack: float = 0) -> np.ndarray:
    """The candidates within so many standard errors of the best, paired example by example."""
    table = np.array(losses)
    finite = np.flatnonzero(np.isfinite(table).all(1))
    if not len(finite):
        return np.zeros(1, int)
    gaps = table[finite] - table[finite[table[finite].mean(1).argmin()]]
    return finite[gaps.mean(1) <= errors * gaps.std(1) / gaps.shape[1] ** 0.5 + slack]


def _descend(weights: np.ndarray, train: Sample, validation: Sample, iterations: int) -> np.ndarray:
    """The last iterate of L-BFGS within one standard error of its best on `validation`."""
    path, means = [weights], train.design.mean(0)
    if validation.losses(weights).mean() > 2 * train.losses(weights).mean():
        # The start is overconfident already, so two steps from flat values towards it come first.
        flat = np.outer(means, means @ weights)
        path[:0] = [flat + share * (weights - flat) for share in (0.25, 0.5)]
    longest = len(path) + iterations
    while len(path) < longest and _extend(path, train, longest - len(path)):
        pass
    path = path[: bisect.bisect_left(path, True, key=functools.partial(_separates, train)) + 1]
    return path[near_best([validation.losses(each) for each in path])[-1]]


def _extend(path: list[np.ndarray], train: Sample, most: int) -> bool:
    """Adds a round of iterates, and says whether the loss fell so far that it needs new units.

    The step and the loss are in units of the error at the start, so the targets' own do not matter.
    """
    from scipy.optimize import minimize  # slow to import

    start, design, rows = path[-1], train.design, len(train.design)
    losses, slopes = train.with_slopes(start)
    size, slope = np.abs(losses).mean(), np.linalg.norm(slopes) / rows**0.5
    if not (0 < size < np.inf and TOLERANCE * slope < np.linalg.norm(design.T @ slopes) / rows):
        return False

    def moved(step: np.ndarray) -> np.ndarray:
        return start + size / slope * step.reshape(start.shape)

    def scaled(step: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = train.with_slopes(moved(step))
        if not np.isfinite(losses.sum() + slopes.sum()):
            return 2, 0 * step  # worse than the start, so the line search steps back
        return losses.mean() / size, (design.T @ slopes).ravel() / rows / slope

    options: Any = {"options": {"maxiter": most, "ftol": 1e-8, "gtol": 0}, "method": "L-BFGS-B"}
    options["callback"] = lambda step: path.append(moved(step))
    result = minimize(scaled, np.zeros(start.size), jac=True, **options)
    return result.nit > 0 and result.fun < 0.01


def _separates(train: Sample, weights: np.ndarray) -> bool:
    """Whether the loss has no minimum and is all but gone, so that going on would only grow logits.

    That is when doubling the values lowers it, and all the examples together hold less of it than
    one does at 0.
    """
    blank, losses, doubled = (train.losses(times * weights) for times in (0, 1, 2))
    return 0 <= losses.sum() < blank.mean() and doubled.sum() <= losses.sum()


@jax.jit
def _losses(loss: Loss, values: Array, targets: Any) -> Float[Array, " examples"]:
    losses, rows = loss(values, targets), len(values)
    if losses.shape[:1] != (rows,) or losses.shape[1:].count(rows) > values.shape[1:].count(rows):
        raise ValueError(
            f"loss must give a loss for each of {rows} examples, but gave shape {losses.shape} for "
            f"values {values.shape} and targets {jax.tree.map(np.shape, targets)}"
        )
    return losses.reshape(rows, -1).mean(1)


@jax.jit
def _losses_and_slopes(loss: Loss, values: Array, targets: Any) -> tuple[Array, Array]:
    losses, pullback = jax.vjp(functools.partial(_losses, loss, targets=targets), values)
    return losses, pullback(np.ones(losses.shape, losses.dtype))[0]
