"""Minimises a loss that JAX differentiates over the weights of float64 columns."""

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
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
    finite = np.flatnonzero(np.isfinite(losses).all(1))
    if not len(finite):
        return np.zeros(1, int)
    table = np.array(losses)[finite]
    gaps = table - table[table.mean(1).argmin()]
    return finite[gaps.mean(1) <= errors * gaps.std(1) / gaps.shape[1] ** 0.5 + slack]


def descend(
    weights: np.ndarray,
    designs: Sequence[np.ndarray],
    objectives: Sequence[Objective],
    iterations: int,
    *,
    width: int,
) -> np.ndarray:
    """The last iterate of L-BFGS within one standard error of its best on the second split.

    Each round measures the step and the loss in units of the error that it starts from, and starts
    from float64. So neither the targets' units nor a far start cost any precision.
    """
    rows, rank = designs[0].shape
    padding = (0, 0), (0, width - rank)  # so that every set shares a compilation
    path, held_out = [weights], [objectives[1](designs[1] @ weights)]
    losses, slopes = objectives[0].with_slopes(designs[0] @ weights)
    if held_out[0].mean() > 2 * losses.mean():
        # The start is overconfident already, so two steps from flat values towards it come first.
        level = designs[0].mean(0)
        flat = np.outer(level, level @ weights)
        path[:0] = [flat + share * (weights - flat) for share in (0.25, 0.5)]
        held_out[:0] = [objectives[1](designs[1] @ each) for each in path[:2]]
    longest = len(path) + iterations
    while len(path) < longest:
        size, slope = np.abs(losses).mean(), np.linalg.norm(slopes) / rows**0.5
        pull = np.linalg.norm(designs[0].T @ slopes) / rows
        if not (0 < size < np.inf and TOLERANCE * slope < pull < np.inf):
            break
        unit = size / slope
        splits = [
            (f.cast(x @ path[-1]), np.pad(unit * x, padding).astype(f.dtype), f.targets)
            for f, x in zip(objectives, designs, strict=True)
        ]
        count, left, steps, scores = jax.device_get(
            _lbfgs(objectives[0].loss, iterations, size, *splits)
        )
        count = min(count, longest - len(path))
        path += list(path[-1] + unit * steps[:count, :rank].astype(float))
        held_out += list(scores[:count].astype(float))
        if not (count and left < 0.01):  # another round would have much the same units
            break
        losses, slopes = objectives[0].with_slopes(designs[0] @ path[-1])
    return path[near_best(held_out[: _until_separated(path, designs[0], objectives[0])])[-1]]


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


@functools.partial(jax.jit, static_argnames="iterations")
def _lbfgs(
    loss: Loss, iterations: int, size: Array, train: tuple, validation: tuple
) -> tuple[Any, ...]:
    """The count of useful iterates, the loss over `size`, their weights and held-out losses."""

    def losses(split: tuple, weights: Array) -> Float[Array, " examples"]:
        base, design, targets = split
        change = jnp.matmul(design, weights, precision="highest").reshape(base.shape)
        return _losses(loss, base + change, targets)

    def objective(weights: Array) -> Array:
        return (losses(train, weights) / size).mean().astype(weights.dtype)

    def iterate(carry: tuple) -> tuple:
        _, count, weights, state, path, held_out = carry
        value, grad = optax.value_and_grad_from_state(objective)(weights, state=state)
        step, state = solver.update(
            grad, state, weights, value=value, grad=grad, value_fn=objective
        )
        weights, fell = weights + step, optax.tree.get(state, "value") < value - 1e-6 * abs(value)
        path = path.at[count].set(weights)
        held_out = held_out.at[count].set(losses(validation, weights).astype(held_out.dtype))
        return fell & (count + 1 < iterations), count + fell, weights, state, path, held_out

    (base, design, _), solver = train, optax.lbfgs()
    start = jnp.zeros((design.shape[1], base.size // len(base)), base.dtype)
    path = jnp.zeros((iterations, *start.shape), base.dtype)
    held_out = jnp.zeros((iterations, len(validation[0])), base.dtype)
    first = True, 0, start, solver.init(start), path, held_out
    _, count, _, state, path, held_out = jax.lax.while_loop(lambda carry: carry[0], iterate, first)
    return count, optax.tree.get(state, "value"), path, held_out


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
