"""The monomials that a polynomial is made of."""

import dataclasses
import itertools
import math

import jax
import numpy as np
from jaxtyping import ArrayLike, Int

from bhreg.blocks import Block, arrange

MAX_TERMS = 10_000_000
MAX_DEGREE = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Basis:
    """Monomials in `n` variables, from `full_basis` or `basis_from_exponents`.

    A basis is a pytree and is hashable, so it passes through `jit` as a plain or a static argument.

    Attributes:
        n: the number of variables.
        degree: m, the largest total degree.
        support: M, the most variables in one term.
        factors, blocks, cells: the terms, in the layout that `bhreg.blocks` describes.
    """

    n: int = dataclasses.field(metadata={"static": True})
    degree: int = dataclasses.field(metadata={"static": True})
    support: int = dataclasses.field(metadata={"static": True})
    factors: Int[np.ndarray, "terms support"]
    blocks: tuple[Block, ...]
    cells: Int[np.ndarray, " terms"]

    def __len__(self) -> int:
        return len(self.cells)

    def __repr__(self) -> str:
        return f"Basis(n={self.n}, degree={self.degree}, support={self.support}, terms={len(self)})"

    def exponents(self) -> Int[np.ndarray, "terms n"]:
        """The exponents α of each term, in the order of the coefficients."""
        powers, variables = np.divmod(np.asarray(self.factors), self.n)
        alpha = np.zeros((len(self), self.n), np.int32)
        np.add.at(alpha, (np.arange(len(self))[:, None], variables), powers)
        return alpha


def full_basis(n: int, degree: int, support: int, *, lower_degrees: bool = False) -> Basis:
    """All monomials of exactly `degree` in at most `support` of `n` variables.

    Args:
        n: the number of variables.
        degree: m, the total degree.
        support: M, the most variables in one term.
        lower_degrees: also include every degree from 0 to m − 1.

    Raises:
        ValueError: if the basis would have more than `MAX_TERMS` terms.
    """
    for name, value in {"n": n, "degree": degree, "support": support}.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise ValueError(f"{name} must be a positive integer, got {value!r}")
    _check_degree("degree", degree)
    degrees = range(1 if lower_degrees else degree, degree + 1)
    width = min(n, degree, support)
    sizes = range(1, width + 1)
    count = lower_degrees + sum(
        math.comb(n, size) * math.comb(total - 1, size - 1) for size in sizes for total in degrees
    )
    if count > MAX_TERMS:
        raise ValueError(
            f"n={n}, degree={degree} and support={support} give {count:,} terms, past the limit of "
            f"{MAX_TERMS:,}: lower one of them, or choose terms with basis_from_exponents"
        )
    groups = [np.zeros((int(lower_degrees), width), np.int32)]
    for size in sizes:
        powers = np.concatenate([_compositions(total, size) for total in degrees])
        factors = (powers[:, None] * n + _subsets(n, size)).reshape(-1, size)
        groups.append(np.pad(factors, ((0, 0), (0, width - size))))
    return _basis(n, degree, support, np.concatenate(groups))


def basis_from_exponents(alpha: Int[ArrayLike, "terms n"]) -> Basis:
    """The monomials ∏ⱼ hⱼ^α[t, j], in the order given."""
    alpha = np.asarray(alpha)
    if alpha.ndim != 2 or not alpha.size:
        raise ValueError(f"alpha must have shape [terms, n], got {alpha.shape}")
    if (alpha < 0).any() or (alpha != np.round(alpha)).any() or not alpha.any():
        raise ValueError("alpha must hold non-negative integers, not all zero")
    _check_degree("the degree of alpha", degree := alpha.sum(1).max())
    n = alpha.shape[1]
    terms, variables = np.nonzero(alpha)
    slots = np.arange(len(terms)) - np.searchsorted(terms, terms)
    factors = np.zeros((len(alpha), slots.max() + 1), np.int32)
    factors[terms, slots] = alpha[terms, variables].astype(np.int32) * n + variables
    basis = _basis(n, degree, factors.shape[1], factors)
    if len(np.unique(basis.factors, axis=0)) < len(alpha):
        raise ValueError("alpha lists the same term twice")
    return basis


def _basis(n: int, degree: int, support: int, factors: np.ndarray) -> Basis:
    factors = -np.sort(-factors.astype(np.int32), axis=1)
    return Basis(int(n), int(degree), int(support), factors, *arrange(factors, n))


def _check_degree(name: str, degree: int) -> None:
    if degree > MAX_DEGREE:
        raise ValueError(f"{name} is {degree}, past the limit of {MAX_DEGREE}")


def _subsets(n: int, size: int) -> Int[np.ndarray, "subsets size"]:
    members = itertools.chain.from_iterable(itertools.combinations(range(n), size))
    return np.fromiter(members, np.int32).reshape(math.comb(n, size), size)


def _compositions(total: int, size: int) -> Int[np.ndarray, "compositions size"]:
    """Every way to write `total` as an ordered sum of `size` positive integers."""
    return np.diff(_subsets(total - 1, size - 1) + 1, prepend=0, append=total)
