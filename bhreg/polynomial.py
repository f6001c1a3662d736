"""Evaluates a polynomial by matrix products."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact

from bhreg import devices
from bhreg.basis import Basis
from bhreg.powers import design, operands, powers_of, products, table_of

Coeffs = Inexact[ArrayLike, "terms *outputs"]  # one polynomial, or a column for each of several


def evaluate(
    coeffs: Coeffs, h: Inexact[ArrayLike, "*batch n"], basis: Basis
) -> Inexact[Array, "..."]:
    """P(h) = Σₜ cₜ ∏ⱼ hⱼ^α[t, j], in at least float32.

    Args:
        coeffs: c, `[terms]` for one polynomial or `[terms, outputs]` for several.
        h: real or complex points. They are not normalised.
        basis: the monomials.

    Returns:
        `[*batch]`, or `[*batch, outputs]`.
    """
    is_traced = any(isinstance(x, jax.core.Tracer) for x in (h, basis.factors))
    if isinstance(coeffs, np.ndarray) and not is_traced and is_extreme(coeffs):
        coeffs, h = _balance(coeffs, np.asarray(h), basis)
    return _evaluate(_unwrapped(coeffs), _unwrapped(h), basis)


@jax.jit
def _evaluate(coeffs: Array, h: Array, basis: Basis) -> Array:
    coeffs, h = as_coeffs(coeffs, basis), as_points(h, basis)
    points = h.reshape(-1, basis.n).astype(jnp.result_type(h, coeffs))
    matrices = block_matrices(columns := coeffs.reshape(len(basis), -1), basis)

    def values_at(points: Array) -> Array:
        return sum_terms(matrices, basis, powers_of(points, basis.degree))

    halves, limit = [stack.shape(basis.n) for stack in basis.stacks], devices.tuning().held
    per_point = sum(blocks * (front + back * columns.shape[1]) for blocks, front, back in halves)
    per_point += basis.degree * basis.n  # its powers
    if per_point * len(points) <= limit:
        values = values_at(points)
    else:
        chunks = _in_chunks(points, max(limit // 4 // per_point, 64))
        values = jax.lax.collapse(jax.lax.map(jax.checkpoint(values_at), chunks), 0, 2)
    return values[: len(points)].reshape(h.shape[:-1] + coeffs.shape[1:])


@jax.default_matmul_precision("highest")
def sum_terms(
    matrices: list[Array], basis: Basis, powers: list[Inexact[Array, "batch n"]]
) -> Inexact[Array, "batch outputs"]:
    """Horner's rule: a matrix product sums over half of a block's factors, and each other goes."""
    (*matrices, rest), total = matrices, jnp.zeros((), powers[0].dtype)
    if len(rest):
        total += _sum_scattered(rest, basis.scattered, table_of(powers)).T
    for matrix, stack in zip(matrices, basis.stacks, strict=True):
        first, others = operands(powers, stack)
        y = devices.matmul(first, jax.lax.collapse(matrix.mT, 2))
        for factor in reversed(others):
            y = y.reshape(*y.shape[:2], y.shape[2] // basis.n, basis.n)
            y = jnp.einsum("sbrj,sbj->sbr", y, factor)
        total += y.sum(0)
    return total


def block_matrices(coeffs: Inexact[Array, "terms outputs"], basis: Basis) -> list[Array]:
    """Each stack's coefficients, `[blocks, leads, tails, outputs]`, then the scattered terms'.

    A cell for which the basis has no term holds 0.
    """
    shapes = [*(stack.shape(basis.n) for stack in basis.stacks), (len(basis.scattered),)]
    ends, outputs = np.cumsum([math.prod(shape) for shape in shapes]), coeffs.shape[1]
    cells = jnp.zeros((ends[-1], outputs), coeffs.dtype)
    cells = cells.at[basis.cells].set(coeffs, unique_indices=True, mode="promise_in_bounds")
    parts = zip(jnp.split(cells, ends[:-1]), shapes, strict=True)
    return [part.reshape(*shape, outputs) for part, shape in parts]


def monomials(h: Inexact[ArrayLike, "batch n"], basis: Basis) -> Inexact[Array, "batch terms"]:
    """The value of each term: the design matrix of a fit."""
    return jax.jit(design)(as_points(h, basis), basis)


def normalize(h: Float[ArrayLike, "*batch n"]) -> Float[Array, "*batch n"]:
    """h/‖h‖∞ for each example. A blank example stays blank, with a finite gradient."""
    if isinstance(h, np.ndarray) and h.dtype in (np.float32, np.float64):  # to near 1, exactly
        h = np.ldexp(h, -np.frexp(np.abs(h).max(-1, keepdims=True))[1])
    h = widen(h)
    # By a constant first, since the gradient of a quotient squares its divisor, and may overflow.
    unit = jax.lax.optimization_barrier(h / divisor(jnp.abs(h).max(-1, keepdims=True)))
    scale = largest(jnp.abs(unit), -1)
    return unit / jnp.where(scale > 0, scale, 1)


def divisor(sizes: Array) -> Array:
    """Sizes as constants that are safe to divide by: 1 for 0, and with a normal reciprocal."""
    sizes = jax.lax.stop_gradient(sizes)
    return jnp.where(sizes > 0, jnp.minimum(sizes, 1 / jnp.finfo(sizes.dtype).tiny), 1)


def largest(x: Array, axis: int) -> Array:
    """`x.max(axis, keepdims=True)`, with a gradient that goes by position.

    The gradient of `max` looks for entries equal to the result. XLA may compute `x` twice with
    different rounding, and then it finds none and returns NaN.
    """
    positions = jax.lax.broadcasted_iota(int, x.shape, axis % x.ndim)
    return x.sum(axis, keepdims=True, where=positions == x.argmax(axis, keepdims=True))


def widen(x: ArrayLike) -> Array:
    """In at least float32."""
    x = jnp.asarray(_unwrapped(x))
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def as_coeffs(coeffs: ArrayLike, basis: Basis) -> Array:
    """Checks `coeffs` against the basis, and widens them: bfloat16 phases are too coarse."""
    check_coeffs(coeffs, basis)
    return widen(coeffs)


def check_coeffs(coeffs: ArrayLike, basis: Basis) -> None:
    if len(shape := np.shape(coeffs)) not in (1, 2) or shape[0] != len(basis):
        raise ValueError(
            f"coeffs must have shape [{len(basis)}] or [{len(basis)}, outputs], got {shape}"
        )


def as_points(h: ArrayLike, basis: Basis) -> Inexact[Array, "*batch n"]:
    h = widen(h)
    if h.shape[-1:] != (basis.n,):
        raise ValueError(f"h must have shape [..., {basis.n}], got {h.shape}")
    return h


def _unwrapped(x: Any) -> Any:
    """NumPy's 64-bit integers as floats, since JAX would wrap them to 32 bits."""
    return x.astype(float) if isinstance(x, np.ndarray) and x.dtype in (np.int64, np.uint64) else x


def is_extreme(coeffs: np.ndarray) -> bool:
    """Whether a coefficient, or the monomial that it offsets, may be out of float32's range."""
    return bool(np.any(np.abs(np.frexp(np.abs(coeffs).astype(float))[1]) > 64))


def _balance(coeffs: np.ndarray, h: np.ndarray, basis: Basis) -> tuple[np.ndarray, np.ndarray]:
    """Moves a power of two from each variable into the coefficients, which changes no digit."""
    check_coeffs(coeffs, basis)
    _, shifts = np.frexp(np.abs(h + 0.0).reshape(-1, basis.n).max(0, initial=0))
    powers, variables = np.divmod(np.asarray(basis.factors), basis.n)
    return (coeffs.T * 2.0 ** (powers * shifts[variables]).sum(1)).T, h * 2.0**-shifts


def _in_chunks(x: ArrayLike, most: int) -> Array:
    """Splits the first axis into equal chunks of at most `most`, padded with zeros."""
    x = jnp.asarray(x)
    count = math.ceil(len(x) / most)
    padding = [(0, -len(x) % count)] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, padding).reshape(count, -1, *x.shape[1:])


def _sum_scattered(coeffs: Array, factors: ArrayLike, table: Array) -> Array:
    def add(total: Array, chunk: tuple[Array, Any]) -> tuple[Array, None]:
        return total + devices.matmul(chunk[0].T, _products(table, chunk[1])), None

    zeros = jnp.zeros_like(coeffs[:1].T * table[:1])
    if len(coeffs) <= (most := max(devices.tuning().gathered // max(table.shape[1], 1), 64)):
        return add(zeros, (coeffs, factors))[0]
    chunks = _in_chunks(coeffs, most), _in_chunks(factors, most)
    return jax.lax.scan(jax.checkpoint(add), zeros, chunks)[0]


_products = jax.custom_jvp(products)


@_products.defjvp
def _products_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Any]:
    """The product rule. Each part gathers from a table that XLA takes for another, since it would
    store gathers that they shared, which is slower than repeating them."""
    (table, factors), parts = primals, []
    for k in range(factors.shape[1]):
        own, _ = jax.lax.optimization_barrier((table, k))
        rows = [(own, tangents[0])[j == k].take(f, 0, mode="clip") for j, f in enumerate(factors.T)]
        parts.append(math.prod(rows))
    return products(table, factors), sum(parts)
