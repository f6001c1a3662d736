"""The factors that blocks and scattered terms multiply, in NumPy or in JAX.

`evaluate` sums them over the terms. `term_sums` sums them over the rows, with nothing to compile.
"""

import functools
import itertools
import operator
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from bhreg import devices
from bhreg.basis import Basis
from bhreg.blocks import Stack

CACHED = 2**20  # products that `term_sums` holds at once


def powers_of(points: Any, degree: int) -> list[Any]:
    """Powers from 0, as repeated products, because `h ** 0.0` has a NaN gradient at 0."""
    ones = points.__array_namespace__().ones_like(points)
    return [ones, *itertools.accumulate([points] * degree, operator.mul)]


def table_of(powers: list[Any]) -> Any:
    """Each factor's values, as a contiguous row, in the numbering of `bhreg.blocks`."""
    return powers[0].__array_namespace__().concatenate([power.T.copy() for power in powers])


def products(table: Any, factors: Int[ArrayLike, "terms support"]) -> Any:
    """Each term's values, `[terms, batch]`."""
    xp = table.__array_namespace__()
    rows = (xp.take(table, column, 0, mode="clip") for column in xp.asarray(factors).T)
    return functools.reduce(operator.imul, rows)


def design(points: Any, basis: Basis) -> Any:
    """Each term's values, `[batch, terms]`."""
    return products(table_of(powers_of(points, basis.degree)), basis.factors).T


def operands(powers: list[Any], stack: Stack) -> tuple[Any, list[Any]]:
    """The products of the first half of a stack's factors, and each of the others.

    All are `[blocks, batch, width]`. Halves keep what is held for each point smallest.
    """
    xp, half = powers[0].__array_namespace__(), stack.in_front
    if stack.leading == 1:
        leads = xp.stack([xp.concatenate([powers[a] for a in row], 1) for row in stack.leads])
    else:
        rows = [xp.concatenate([_pairs(powers[a].T) for a in row]) for row in stack.leads]
        leads = xp.stack(rows).mT
    tail = [xp.stack([powers[a] for a in row]) for row in zip(*stack.tails, strict=True)]
    return functools.reduce(_outer, tail[:half], leads), tail[half:]


def term_sums(
    weights: Float[np.ndarray, " batch"], points: Float[np.ndarray, "batch n"], basis: Basis
) -> Float[np.ndarray, " terms"]:
    """`weights @ design(points, basis)` without the matrix, in the precision of `points`."""
    weights, cells = weights.astype(points.dtype), []
    powers = powers_of(points, basis.degree)
    for stack in basis.stacks:
        blocks, front, back = shape = stack.shape(basis.n)
        total = np.zeros(shape, points.dtype)
        for rows in _slices(len(points), blocks * (front + back)):
            first, others = operands([power[rows] for power in powers], stack)
            total += first.mT @ functools.reduce(_outer, others, weights[None, rows, None])
        cells.append(total.ravel())
    if len(basis.scattered):
        table = table_of(powers)
        for terms in _slices(len(basis.scattered), 8 * len(points)):
            cells.append(products(table, basis.scattered[terms]) @ weights)
    return np.concatenate(cells).take(basis.cells)


def moments(points: Float[np.ndarray, "batch n"], basis: Basis) -> list[np.ndarray]:
    """Each term's mean and mean square."""
    return [term_sums(np.ones(len(x)), x, basis) / len(x) for x in (points, points**2)]


def units_of(x: np.ndarray) -> np.ndarray:
    """Each column's largest size, or 1 if that is 0. In such units no power overflows."""
    return np.where(x.any(0), np.abs(x).max(0), 1)


def finite(name: str, x: Any) -> np.ndarray:
    """In float64, once it is known to be real and finite."""
    if np.iscomplexobj(x):
        raise ValueError(f"{name} must be real")
    try:
        x = np.asarray(x, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers only, with none missing: {error}") from None
    if not np.isfinite(x).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(x)))[0, 0]
        raise ValueError(f"{name} must be finite, but row {row} holds NaN or infinity")
    return x


def _slices(length: int, width: int) -> list[slice]:
    step = max(CACHED // width, 32)
    return [slice(start, start + step) for start in range(0, length, step)]


def _outer(a: Any, b: Any) -> Any:
    """An einsum, because the gradient of a broadcast product is several times slower."""
    outer = a.__array_namespace__().einsum("sbi,sbj->sbij", a, b)
    return outer.reshape(*b.shape[:2], a.shape[2] * b.shape[2])


def _pairs(x: Any) -> Any:
    """The product of each two rows."""
    high, low = np.tril_indices(n := len(x), -1)
    if isinstance(x, np.ndarray) or devices.tuning().gathers_pairs:
        return x[high] * x[low]
    square = (x[:, None] * x[None]).reshape(n * n, x.shape[1])
    return square.at[high * n + low].get(unique_indices=True, mode="promise_in_bounds")
