"""Finds the sparse polynomial that fits a table."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import threadpoolctl
from jaxtyping import ArrayLike, Float

from bhreg import combinatorics
from bhreg.basis import basis_from_exponents, check_sizes, exponents, full_basis
from bhreg.found import Found, merge
from bhreg.powers import design, finite, units_of
from bhreg.search import Search, search
from bhreg.selection import standardize

MAX_TERMS = 5_000_000
MAX_ROWS = 10_000  # that the search sees. The coefficients are fitted on all of them.


# The matrices are small, and on a busy machine threads that wait for a core cost many times more.
@threadpoolctl.threadpool_limits.wrap(1, "blas")
def find(
    x: Float[ArrayLike, "rows n"],
    y: Float[ArrayLike, "rows *outputs"],
    *,
    degree: int,
    support: int,
    names: Sequence[str] | None = None,
) -> Found:
    """The sparse polynomial that fits best, by the extended BIC. Each output gets its own terms.

    Args:
        x: the inputs, in any units.
        y: the targets, `[rows]` or `[rows, outputs]`.
        degree: the largest total degree. All the lower ones are searched too.
        support: the most inputs in one term.
        names: of the inputs. None takes a data frame's, or else x0, x1 and so on.

    Raises:
        ValueError: on NaN or infinity, or if there are more than `MAX_TERMS` terms to search.
    """
    check_sizes(degree=degree, support=support)
    names = getattr(x, "columns", None) if names is None else names
    rounding = 6e-14 if np.float32 in (np.asarray(x).dtype, np.asarray(y).dtype) else 1e-29
    x, y = finite("x", x), finite("y", y)
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y) or not x.size * y.size:
        raise ValueError(f"x must be [rows, n] and y [rows, *outputs], got {x.shape} and {y.shape}")
    n, targets = x.shape[1], y.reshape(len(y), -1)
    names = tuple(map(str, [f"x{j}" for j in range(n)] if names is None else names))
    if len(names) != n:
        raise ValueError(f"x has {n} columns, but there are {len(names)} names")
    rng = np.random.default_rng(0)
    rows = rng.choice(len(x), MAX_ROWS, replace=False) if len(x) > MAX_ROWS else np.arange(len(x))
    kept = _distinct(x[rows], rng) or [0]
    if (total := sum(combinatorics.count(len(kept), degree, support, True).values())) > MAX_TERMS:
        raise ValueError(
            f"{len(kept)} inputs, degree={degree} and support={support} give {total:,} terms, past "
            f"the limit of {MAX_TERMS:,}. Lower the degree or the support, or leave out columns"
        )

    basis, scaled = full_basis(len(kept), degree, support, lower_degrees=True), targets[rows]
    scaled = scaled / units_of(targets)
    floors = 1e-24 * len(rows) * scaled.var(0) + rounding * np.sum(scaled**2, 0) + 1e-300
    searches = search(x[rows][:, kept], scaled, basis, floors)
    paths = [_fit(each, x, targets[:, k], kept, names) for k, each in enumerate(searches)]
    chosen = [path[len(each.best())] for path, each in zip(paths, searches, strict=True)]
    return dataclasses.replace(chosen[0] if y.ndim == 1 else merge(chosen), paths=tuple(paths))


def _distinct(x: np.ndarray, rng: np.random.Generator) -> list[int]:
    """The columns that vary, less the multiples of earlier ones, which would turn x² into x·x′."""
    x = x / units_of(x)
    varying = np.flatnonzero(standardize(x).any(0))
    x = x[:, varying]
    marks = np.vstack([rng.normal(size=(3, len(x))) @ standardize(x), x.mean(0) / x.std(0)])
    marks = np.round(np.arcsinh(marks) * np.sign(marks[0]), 5)
    return sorted(varying[np.unique(marks, axis=1, return_index=True)[1]].tolist())


def _fit(
    search: Search, x: np.ndarray, y: np.ndarray, kept: list[int], names: tuple[str, ...]
) -> dict[int, Found]:
    """Least squares on all the rows, for the best set of each size."""
    sets = {size: terms for size, (_, terms) in sorted(search.walk.records.items())}
    screen, constant = search.screen, (0,) * search.screen.basis.factors.shape[1]
    union = sorted({constant}.union(*sets.values()))
    alpha, origin = np.zeros((len(union), len(names)), int), np.zeros(len(names))
    alpha[:, kept], origin[kept] = exponents(np.array(union), len(kept)), screen.origin
    units, unit, basis = units_of(x - origin), units_of(y), basis_from_exponents(alpha)
    with np.errstate(over="ignore", divide="ignore"):
        scales, triangle = unit / np.prod(units**alpha, 1), np.zeros((0, len(union) + 1))
    for rows in np.array_split(np.arange(len(x)), len(x) // MAX_ROWS + 1):
        chunk = np.c_[design((x[rows] - origin) / units, basis), y[rows] / unit]
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, chunk]), mode="r"))
    if not np.all((scales > 0) & (scales < np.inf)):
        raise ValueError("the coefficients are out of float64's range: rescale x or y")

    path, target = {}, triangle[:, -1]
    for size, terms in sets.items():
        columns = np.array([union.index(term) for term in terms] + [0] * search.judge(terms)[1])
        q, square = np.linalg.qr(part := triangle[:, columns])
        coeffs = np.linalg.solve(square, q.T @ target)
        error = np.sum((target - part @ coeffs) ** 2)
        variances = np.sum(np.linalg.inv(square) ** 2, 1) * error / max(len(x) - len(columns), 1)
        for digits in range(4, 18):
            rounded = np.array([float(f"{c:.{digits}g}") for c in coeffs * scales[columns]])
            change = part @ (rounded / scales[columns] - coeffs)
            if change @ change <= 0.01 * error + search.walk.floor:
                break
        order = np.argsort(-np.abs(coeffs) * np.linalg.norm(part[1:], axis=0), kind="stable")
        values, errors = (scales[columns] * [coeffs, np.sqrt(variances)])[:, order]
        mean = unit * error / len(x) * unit
        path[size] = Found(alpha[columns[order]], values, errors, mean, origin, names, digits)
    return path
