"""Picks the few terms of a huge basis that are worth a column in a fit."""

import functools
import itertools

import numpy as np
from jaxtyping import Float

from bhreg.basis import Basis
from bhreg.powers import moments, powers_of, products, table_of, term_sums, units_of
from bhreg.selection import moves, residual, standardize

Term = tuple[int, ...]  # a row of `Basis.factors`
SCREENED = 100  # terms that join a pool for their correlation with the residual
POOL = 400  # terms in a pool, besides the active ones
VALUES_AT_ONCE = 2**19


class Screen:
    """The terms of a basis, on the rows of x − origin in units of each column's largest size."""

    def __init__(self, x: Float[np.ndarray, "rows n"], origin: np.ndarray, basis: Basis) -> None:
        self.origin, self.basis = origin, basis
        self.points = (x - origin) / units_of(x - origin)
        self.table = table_of(powers_of(self.points, basis.degree))

    def columns(self, terms: list[Term]) -> Float[np.ndarray, "rows terms"]:
        factors = np.array(terms, int).reshape(len(terms), self.basis.factors.shape[1])
        return products(self.table, factors).T

    def pool(self, active: list[Term], y: Float[np.ndarray, "rows 1"]) -> list[Term]:
        """The active terms, and the best of their neighbours and of those like the residual."""
        fitted = standardize(self.columns(active))
        left = residual(fitted, y[:, 0])
        sums = term_sums(left / units_of(left), self.points.astype(np.float32), self.basis)
        count = min(SCREENED, len(sums))
        best = np.argpartition(np.abs(sums) * self._weights, -count)[-count:]
        found = set(map(tuple, self.basis.factors[best].tolist()))
        found.update(*(neighbours(term, self.basis.n, self.basis.degree) for term in active))
        terms = self.sort(found - set(active))
        if len(terms) > POOL:
            step, merits = max(VALUES_AT_ONCE // len(y), 128), []
            for start in range(0, len(terms), step):
                x = standardize(self.columns(terms[start : start + step]))
                _, gains, _, swaps = moves(fitted, x, y)
                merits.append(np.vstack([gains, swaps]).max(0))
            terms = [terms[t] for t in np.argsort(-np.concatenate(merits), kind="stable")[:POOL]]
        return self.sort({*terms, *active})

    def sort(self, terms: set[Term]) -> list[Term]:
        """Low degrees first, since a tie goes to the earlier column."""
        return sorted(terms, key=lambda term: (sum([f // self.basis.n for f in term]), term))

    @functools.cached_property
    def _weights(self) -> Float[np.ndarray, " terms"]:
        """One over each term's spread, or 0 if float32 cannot resolve it."""
        means, squares = moments(self.points.astype(np.float32), self.basis)
        spreads = squares - means**2
        return np.where(spreads > 1e-5 * squares, spreads, np.inf) ** -0.5


@functools.lru_cache(128)
def neighbours(term: Term, n: int, degree: int) -> set[Term]:
    """The terms that differ in one variable's power, or by at most 1 in each of the term's own."""
    own = as_powers(term, n)
    steps = itertools.product(*([power - 1, power, power + 1] for power in own.values()))
    changed = [dict(zip(own, powers, strict=True)) for powers in itertools.islice(steps, 3**6)]
    spare = degree - sum(own.values())
    for j in range(n) if len(own) < len(term) else own:
        changed += [own | {j: power} for power in range(j not in own, own.get(j, 0) + spare + 1)]
    return {as_term(each, n, len(term)) for each in changed if sum(each.values()) <= degree}


def as_powers(term: Term, n: int) -> dict[int, int]:
    return {factor % n: factor // n for factor in term if factor}


def as_term(powers: dict[int, int], n: int, width: int) -> Term:
    factors = sorted((power * n + j for j, power in powers.items() if power), reverse=True)
    return (*factors, *[0] * (width - len(factors)))
