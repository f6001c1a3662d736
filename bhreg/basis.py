"""The monomials that a polynomial is made of."""

import dataclasses

import jax
import numpy as np
from jaxtyping import ArrayLike, Int

from bhreg import combinatorics
from bhreg.blocks import Stack, arrange, unique_rows

MAX_TERMS = 10_000_000
MAX_DEGREE = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Basis:
    """Monomials in `n` variables, from `full_basis`, `random_basis` or `basis_from_exponents`.

    A basis is a pytree and is hashable, so it passes through `jit` as a plain or a static argument.
    Bases with the same sizes and the same terms, in the same order, are equal.

    Attributes:
        n: the number of variables.
        degree: m, the largest total degree.
        support: M, the most variables in one term.
        factors, stacks, scattered, cells: the terms, in the layout that `bhreg.blocks` describes.
    """

    n: int = dataclasses.field(metadata={"static": True})
    degree: int = dataclasses.field(metadata={"static": True})
    support: int = dataclasses.field(metadata={"static": True})
    factors: Int[np.ndarray, "terms support"]
    stacks: tuple[Stack, ...] = dataclasses.field(metadata={"static": True})
    scattered: Int[np.ndarray, "scattered support"]
    cells: Int[np.ndarray, " terms"]

    def __len__(self) -> int:
        return len(self.cells)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Basis) or repr(self) != repr(other):
            return False
        is_traced = any(isinstance(basis.factors, jax.core.Tracer) for basis in (self, other))
        return self is other or (not is_traced and np.array_equal(self.factors, other.factors))

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"Basis(n={self.n}, degree={self.degree}, support={self.support}, terms={len(self)})"

    def exponents(self) -> Int[np.ndarray, "terms n"]:
        """The exponents α of each term, in the order of the coefficients."""
        return exponents(np.asarray(self.factors), self.n)

    def degrees(self) -> Int[np.ndarray, " terms"]:
        """The total degree |α| of each term."""
        return (self.factors // self.n).sum(1)

    def subset(self, terms: Int[ArrayLike, " kept"]) -> "Basis":
        """The terms at these positions, in that order. It keeps the degree and the support."""
        factors = np.asarray(self.factors)[np.asarray(terms)]
        return _distinct("terms", _basis(self.n, self.degree, self.support, factors))

    def without_blocks(self) -> "Basis":
        """The same terms, all gathered. That suits a few: bases of one length compile once."""
        cells = np.arange(len(self), dtype=np.int32)
        return dataclasses.replace(self, stacks=(), scattered=self.factors, cells=cells)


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
    check_sizes(n=n, degree=degree, support=support)
    shapes = combinatorics.count(n, degree, support, lower_degrees)
    if (total := sum(shapes.values())) > MAX_TERMS:
        raise ValueError(
            f"n={n}, degree={degree} and support={support} give {total:,} terms, past the limit of "
            f"{MAX_TERMS:,}. Lower one of them, or take a subset with random_basis (`terms` in a "
            "config) or basis_from_exponents"
        )
    return _basis(n, degree, support, combinatorics.list_all(n, shapes))


def random_basis(
    n: int, degree: int, support: int, terms: int, *, lower_degrees: bool = False, seed: int = 0
) -> Basis:
    """`terms` distinct monomials, drawn uniformly from a full basis of any size."""
    check_sizes(n=n, degree=degree, support=support, terms=terms)
    shapes = combinatorics.count(n, degree, support, lower_degrees)
    if terms > (most := min(sum(shapes.values()), MAX_TERMS)):
        raise ValueError(f"terms must be at most {most:,}, got {terms:,}")
    factors = combinatorics.draw(n, shapes, terms, np.random.default_rng(seed))
    return _basis(n, degree, support, factors)


def basis_from_exponents(alpha: Int[ArrayLike, "terms n"]) -> Basis:
    """The monomials ∏ⱼ hⱼ^α[t, j], in the order given."""
    alpha = np.asarray(alpha)
    if alpha.ndim != 2 or not alpha.size:
        raise ValueError(f"alpha must have shape [terms, n], got {alpha.shape}")
    if (alpha < 0).any() or (alpha != np.round(alpha)).any():
        raise ValueError("alpha must hold non-negative integers")
    check_sizes(degree=(degree := int(alpha.sum(1).max(initial=1))))
    n, support = alpha.shape[1], int(np.count_nonzero(alpha, 1).max(initial=1))
    factors = np.sort(np.where(alpha, alpha.astype(np.int32) * n + np.arange(n, dtype=np.int32), 0))
    return _distinct("alpha", _basis(n, degree, support, factors[:, -support:]))


def _basis(n: int, degree: int, support: int, factors: np.ndarray) -> Basis:
    factors = -np.sort(-factors.astype(np.int32), axis=1)
    return Basis(int(n), int(degree), int(support), factors, *arrange(factors, n))


def exponents(factors: Int[np.ndarray, "terms support"], n: int) -> Int[np.ndarray, "terms n"]:
    alpha = np.zeros((len(factors), n), np.int32)
    np.add.at(alpha, (np.arange(len(factors))[:, None], factors % n), factors // n)
    return alpha


def check_sizes(**sizes: int) -> None:
    for name, value in sizes.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise ValueError(f"{name} must be a positive integer, got {value!r}")
    if sizes["degree"] > MAX_DEGREE:
        raise ValueError(f"degree is {sizes['degree']}, past the limit of {MAX_DEGREE}")


def _distinct(name: str, basis: Basis) -> Basis:
    if len(unique_rows(basis.factors)[0]) < len(basis):
        raise ValueError(f"{name} lists the same term twice")
    return basis
