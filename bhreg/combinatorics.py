"""Counts, lists and draws monomials, as rows of factors in the numbering of `bhreg.blocks`.

A monomial of some degree in `size` variables is a subset of the variables, and a way to cut the
degree into `size` positive powers.
"""

import itertools
import math

import numpy as np
from jaxtyping import Int

from bhreg.blocks import unique_rows

Shapes = dict[tuple[int, int], int]  # how many monomials have each (size, degree)


def count(n: int, degree: int, support: int, lower_degrees: bool) -> Shapes:
    constant = {(0, 0): 1} if lower_degrees else {}
    return constant | {
        (size, total): math.comb(n, size) * math.comb(total - 1, size - 1)
        for total in range(1 if lower_degrees else degree, degree + 1)
        for size in range(1, min(n, total, support) + 1)
    }


def list_all(n: int, shapes: Shapes) -> Int[np.ndarray, "terms support"]:
    groups = [np.zeros((shapes.get((0, 0), 0), 0), np.int32)]
    for size, total in filter(all, shapes):
        powers = _powers(_all_subsets(total - 1, size - 1), total)
        groups.append((powers[:, None] * n + _all_subsets(n, size)).reshape(-1, size))
    return _stack(groups)


def draw(
    n: int, shapes: Shapes, terms: int, rng: np.random.Generator
) -> Int[np.ndarray, "terms support"]:
    """Distinct monomials, uniformly."""
    everything = sum(shapes.values())
    if everything <= 2 * terms:  # most draws would be repeats
        return rng.choice(list_all(n, shapes), terms, replace=False)
    factors = np.zeros((0, 0), np.int32)
    while missing := terms - len(factors):
        groups = [factors]
        draws = rng.multinomial(missing, [many / everything for many in shapes.values()])
        for (size, total), rows in zip(shapes, draws.tolist(), strict=True):
            powers = _powers(_random_subsets(total - 1, max(size - 1, 0), rows, rng), total)
            groups.append(powers * n + _random_subsets(n, size, rows, rng))
        factors, _ = unique_rows(_stack(groups))
    return factors


def _powers(cuts: Int[np.ndarray, "rows cuts"], total: int) -> Int[np.ndarray, "rows size"]:
    return np.diff(cuts + 1, prepend=np.int32(0), append=np.int32(total))


def _all_subsets(n: int, size: int) -> Int[np.ndarray, "subsets size"]:
    members = itertools.chain.from_iterable(itertools.combinations(range(n), size))
    return np.fromiter(members, np.int32).reshape(math.comb(n, size), size)


def _random_subsets(
    n: int, size: int, rows: int, rng: np.random.Generator
) -> Int[np.ndarray, "rows size"]:
    """Floyd's algorithm, for all the rows at once."""
    chosen = np.zeros((rows, size), np.int32)
    for slot, last in enumerate(range(n - size, n)):
        pick = rng.integers(last + 1, size=rows)
        chosen[:, slot] = np.where((chosen[:, :slot] == pick[:, None]).any(1), last, pick)
    return np.sort(chosen)


def _stack(groups: list[np.ndarray]) -> np.ndarray:
    """Pads each monomial to the same number of factors, with the constant."""
    width = max(group.shape[1] for group in groups)
    return np.concatenate([np.pad(g, ((0, 0), (0, width - g.shape[1]))) for g in groups])
