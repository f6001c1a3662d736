"""Minimises a loss that JAX differentiates over the weights of float64 columns."""

import bisect
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

Loss = Callable[[Array, Any], Array]
Values = Float[np.ndarray, "examples outputs"]
TOLERANCE = 1e-4  # a descent stops when about this share of the error is left to fit


class Objective:
    """A loss on one split, where the polynomial's values have this shape and dtype."""

    def __init__(self, loss: Partial, targets: Any, shape: tuple[int, ...], dtype: Any) -> None:
        self.loss, self.targets = loss, jax.tree.map(jnp.asarray, targets)
        self.shape, self.dtype = shape, dtype

    def __call__(self, values: Values) -> Float[np.ndarray, " examples"]:
        return np.asarray(_losses(self.loss, self.cast(values), self.targets), float)

    def with_slopes(self, values: Values) -> tuple[Float[np.ndarray, " examples"], Values]:
        losses, slopes = _losses_and_slopes(self.loss, self.cast(values), self.targets)
        return np.asarray(losses, float), np.asarray(slopes, float).reshape(values.shape)

    def cast(self, values: Values) -> np.ndarray:
        return values.reshape(self.shape).astype(self.dtype)


def near_best(losses: list[np.ndarray], errors: float = 1, slack: float = 0) -> np.ndarray:
    """The candidates within so many standard errors of the best, paired example by example."""
    table = np.array(losses)
    finite = np.flatnonzero(np.isfinite(table).all(1))
    if not len(finite):
        return np.zeros(1, int)
    gaps = table[finite] - table[finite[table[finite].mean(1).argmin()]]
    return finite[gaps.mean(1) <= errors * gaps.std(1) / gaps.shape[1] ** 0.5 + slack]


def descend(
    weights: np.ndarray, designs: list[np.ndarray], objectives: list[Objective], iterations: int
) -> np.ndarray:
    """The last iterate of L-BFGS within one standard error of its best on the second split."""
    (design, held_out), (objective, judge), path = designs, objectives, [weights]
    if judge(held_out @ weights).mean() > 2 * objective(design @ weights).mean():
        # The start is overconfident already, so two steps from flat values towards it come first.
        flat = np.outer(design.mean(0), design.mean(0) @ weights)
        path[:0] = [flat + share * (weights - flat) for share in (0.25, 0.5)]
    longest = len(path) + iterations
    while len(path) < longest and _extend(path, design, objective, longest - len(path)):
        pass
    path = path[: _until_separated(path, design, objective)]
    return path[near_best([judge(held_out @ each) for each in path])[-1]]


def _extend(path: list[np.ndarray], design: np.ndarray, objective: Objective, most: int) -> bool:
    """Adds a round of iterates, and says whether the loss fell so far that it needs new units.

    The step and the loss are in units of the error at the start, so the targets' own do not matter.
    """
    from scipy.optimize import minimize  # slow to import

    start, rows = path[-1], len(design)
    losses, slopes = objective.with_slopes(design @ start)
    size, slope = np.abs(losses).mean(), np.linalg.norm(slopes) / rows**0.5
    if not (0 < size < np.inf and TOLERANCE * slope < np.linalg.norm(design.T @ slopes) / rows):
        return False

    def moved(step: np.ndarray) -> np.ndarray:
        return start + size / slope * step.reshape(start.shape)

    def scaled(step: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = objective.with_slopes(design @ moved(step))
        if not np.isfinite(losses.sum() + slopes.sum()):
            return 2, 0 * step  # worse than the start, so the line search steps back
        return losses.mean() / size, (design.T @ slopes).ravel() / rows / slope

    options: Any = {"options": {"maxiter": most, "ftol": 1e-8, "gtol": 0}, "method": "L-BFGS-B"}
    options["callback"] = lambda step: path.append(moved(step))
    result = minimize(scaled, np.zeros(start.size), jac=True, **options)
    return result.nit > 0 and result.fun < 0.01


def _until_separated(path: list[np.ndarray], design: np.ndarray, objective: Objective) -> int:
    """The iterates up to the first at which the loss has no minimum and is all but gone.

    That is when doubling the values lowers it, and all the examples together hold less of it than
    one does at 0. Later iterates would only grow the logits of a separable classifier.
    """
    blank = objective(0 * design @ path[0]).mean()

    def is_separated(weights: np.ndarray) -> bool:
        total = objective(design @ weights).sum()
        return 0 <= total < blank and objective(2 * design @ weights).sum() <= total

    return bisect.bisect_left(path, True, key=is_separated) + 1


@jax.jit
def _losses(loss: Loss, values: Array, targets: Any) -> Float[Array, " examples"]:
    losses, rows = loss(values, targets), len(values)
    if losses.shape[:1] != (rows,) or losses.shape[1:].count(rows) > values.shape[1:].count(rows):
        raise ValueError(
            f"loss must give a loss for each of {rows} examples, but gave shape {losses.shape} for "
            f"values {values.shape} and targets {jax.tree.map(jnp.shape, targets)}"
        )
    return losses.reshape(rows, -1).mean(1)


@jax.jit
def _losses_and_slopes(loss: Loss, values: Array, targets: Any) -> tuple[Array, Array]:
    losses, pullback = jax.vjp(functools.partial(_losses, loss, targets=targets), values)
    return losses, pullback(jnp.ones_like(losses))[0]
