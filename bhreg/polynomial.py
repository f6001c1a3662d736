"""Evaluates a polynomial by matrix products."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact

from bhreg.basis import Basis
from bhreg.powers import design, operands, powers_of, products, table_of

# Held at once; a larger batch goes in chunks, recomputed for the gradient. On a CPU, scratch memory
# past 32 MB is mapped anew on every call, and those page faults cost more than recomputing.
MAX_PRODUCTS = {"cpu": 2**22, "other": 2**26}
GATHERED = 2**16  # products of scattered terms at once, so that they stay in the cache
_design = jax.jit(design)


def evaluate(
    coeffs: Inexact[ArrayLike, "terms *outputs"], h: Inexact[ArrayLike, "*batch n"], basis: Basis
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
    *matrices, rest = block_matrices(coeffs.reshape(len(basis), -1), basis)
    per_point = sum(b * (leads + tails * o) for b, leads, tails, o in map(jnp.shape, matrices))
    limit = MAX_PRODUCTS.get(jax.default_backend(), MAX_PRODUCTS["other"])
    f = functools.partial(_sum_blocks, [m.mT for m in matrices], basis)
    if per_point * len(points) <= limit:
        values = f(points)
    else:
        chunks = _in_chunks(points, max(limit // 2 // per_point, 16))
        values = jax.lax.collapse(jax.lax.map(jax.checkpoint(f), chunks), 0, 2)[: len(points)]
    if len(rest):
        values += _sum_scattered(rest, basis, points)
    return values.reshape(h.shape[:-1] + coeffs.shape[1:])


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
    return _design(as_points(h, basis), basis)


def normalize(h: Float[ArrayLike, "*batch n"]) -> Float[Array, "*batch n"]:
    """h/‖h‖∞ for each example. A blank example stays blank, with a finite gradient."""
    if isinstance(h, np.ndarray) and h.dtype in (np.float32, np.float64):  # to near 1, exactly
        h = np.ldexp(h, -np.frexp(np.abs(h).max(-1, keepdims=True))[1])
    h = widen(h)
    scale = largest(jnp.abs(h), -1)
    return _quotient(h, jnp.where(scale > 0, scale, 1))


@jax.custom_jvp
def _quotient(x: Array, y: Array) -> Array:
    """x/y. JAX's own gradient squares y, which overflows for a tiny or a huge one."""
    return x / y


@_quotient.defjvp
def _quotient_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, y), (dx, dy) = primals, tangents
    value = _quotient(x, y)
    return value, (dx - value * dy) / y


def divisor(sizes: Array) -> Array:
    """Sizes as constants that are safe to divide by: 1 for 0, and with a normal reciprocal."""
    sizes = jax.lax.stop_gradient(sizes)
    return jnp.where(sizes > 0, jnp.minimum(sizes, 1 / jnp.finfo(sizes.dtype).tiny), 1)


def largest(x: Array, axis: int) -> Array:
    """`x.max(axis, keepdims=True)`, with a gradient that goes by position.

    The gradient of `max` looks for entries equal to the result. XLA may compute `x` twice with
    different rounding, and then it finds none and returns NaN.
    """
    return jnp.take_along_axis(x, x.argmax(axis, keepdims=True), axis)


def widen(x: ArrayLike) -> Array:
    """In at least float32."""
    x = jnp.asarray(_unwrapped(x))
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def as_coeffs(coeffs: ArrayLike, basis: Basis) -> Array:
    """Checks `coeffs` against the basis, and widens them: bfloat16 phases are too coarse."""
    coeffs = widen(coeffs)
    check_coeffs(coeffs, basis)
    return coeffs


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


def _sum_blocks(
    matrices: list[Array], basis: Basis, points: Inexact[Array, "batch n"]
) -> Inexact[Array, "batch outputs"]:
    """Horner's rule: a matrix product sums over the lead, and then each factor of the tail goes."""
    powers = powers_of(points, basis.degree)
    total = jnp.zeros((), points.dtype)
    for matrix, stack in zip(matrices, basis.stacks, strict=True):
        leads, tail = operands(powers, stack)
        y = jnp.matmul(leads, jax.lax.collapse(matrix, 2), precision="highest")
        for factor in reversed(tail):
            y = y.reshape(*y.shape[:2], y.shape[2] // basis.n, basis.n)
            y = jnp.einsum("sbrj,sbj->sbr", y, factor, precision="highest")
        total += y.sum(0)
    return total


def _sum_scattered(
    coeffs: Inexact[Array, "scattered outputs"], basis: Basis, points: Inexact[Array, "batch n"]
) -> Inexact[Array, "batch outputs"]:
    table = table_of(points, basis.degree)

    def sum_terms(coeffs: Array, factors: ArrayLike) -> Array:
        return jnp.matmul(coeffs.T, products(table, factors), precision="highest").T

    # At least as many as the table has rows, since each chunk adds a whole table to the gradient.
    if len(coeffs) <= (most := max(GATHERED // max(len(points), 1), len(table))):
        return sum_terms(coeffs, basis.scattered)
    chunks = _in_chunks(coeffs, most), _in_chunks(basis.scattered, most)
    first = jnp.zeros_like(points[:, :1] * coeffs[:1])
    add = jax.checkpoint(lambda total, chunk: (total + sum_terms(*chunk), None))
    return jax.lax.scan(add, first, chunks)[0]
