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
        if not isinstance(other, Basis) or self._sizes != other._sizes:
            return False
        if any(isinstance(basis.factors, jax.core.Tracer) for basis in (self, other)):
            return self is other
        return self is other or np.array_equal(self.factors, other.factors)

    def __hash__(self) -> int:
        return hash(self._sizes)

    @property
    def _sizes(self) -> tuple[int, ...]:
        return self.n, self.degree, self.support, len(self)

    def __repr__(self) -> str:
        return f"Basis(n={self.n}, degree={self.degree}, support={self.support}, terms={len(self)})"

    def exponents(self) -> Int[np.ndarray, "terms n"]:
        """The exponents α of each term, in the order of the coefficients."""
        powers, variables = np.divmod(np.asarray(self.factors), self.n)
        alpha = np.zeros((len(self), self.n), np.int32)
        np.add.at(alpha, (np.arange(len(self))[:, None], variables), powers)
        return alpha

    def degrees(self) -> Int[np.ndarray, " terms"]:
        """The total degree |α| of each term."""
        return (self.factors // self.n).sum(1)

    def subset(self, terms: Int[ArrayLike, " kept"]) -> "Basis":
        """The terms at these positions, in that order. It keeps the degree and the support."""
        factors = np.asarray(self.factors)[np.asarray(terms)]
        _check_distinct("terms", factors)
        return _basis(self.n, self.degree, self.support, factors)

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
    n = alpha.shape[1]
    terms, variables = np.nonzero(alpha)
    slots = np.arange(len(terms)) - np.searchsorted(terms, terms)
    factors = np.zeros((len(alpha), slots.max(initial=0) + 1), np.int32)
    factors[terms, slots] = alpha[terms, variables].astype(np.int32) * n + variables
    basis = _basis(n, degree, factors.shape[1], factors)
    _check_distinct("alpha", basis.factors)
    return basis


def _basis(n: int, degree: int, support: int, factors: np.ndarray) -> Basis:
    factors = -np.sort(-factors.astype(np.int32), axis=1)
    return Basis(int(n), int(degree), int(support), factors, *arrange(factors, n))


def check_sizes(**sizes: int) -> None:
    for name, value in sizes.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise ValueError(f"{name} must be a positive integer, got {value!r}")
    if sizes["degree"] > MAX_DEGREE:
        raise ValueError(f"degree is {sizes['degree']}, past the limit of {MAX_DEGREE}")


def _check_distinct(name: str, factors: np.ndarray) -> None:
    if len(unique_rows(factors)[0]) < len(factors):
        raise ValueError(f"{name} lists the same term twice")
