"""Evaluates a polynomial by matrix products."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact, Int

from bhreg.basis import Basis

MAX_PRODUCTS = 2**24  # held at once; a larger batch goes in chunks, recomputed for the gradient


@jax.jit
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
    coeffs, h = as_coeffs(coeffs, basis), _as_points(h, basis)
    points = h.reshape(-1, basis.n).astype(jnp.result_type(h, coeffs))
    matrices = block_matrices(coeffs.reshape(len(basis), -1), basis)
    products = sum(rests + leads * outputs for leads, rests, outputs in map(jnp.shape, matrices))
    f = functools.partial(_sum_blocks, matrices, basis)
    if len(points) <= (rows := max(MAX_PRODUCTS // products, 1)):
        values = f(points)
    else:
        chunks = jnp.pad(points, ((0, -len(points) % rows), (0, 0))).reshape(-1, rows, basis.n)
        values = jax.lax.collapse(jax.lax.map(jax.checkpoint(f), chunks), 0, 2)[: len(points)]
    return values.reshape(h.shape[:-1] + coeffs.shape[1:])


def block_matrices(
    coeffs: Inexact[Array, "terms outputs"], basis: Basis
) -> list[Inexact[Array, "leads rests outputs"]]:
    """The coefficients in the cells of each block, with zeros where the basis has no term."""
    sizes = [block.size for block in basis.blocks]
    cells = jnp.zeros((sum(sizes), coeffs.shape[1]), coeffs.dtype)
    cells = cells.at[basis.cells].set(coeffs, unique_indices=True, mode="promise_in_bounds")
    parts = zip(jnp.split(cells, np.cumsum(sizes)[:-1]), basis.blocks, strict=True)
    return [part.reshape(len(block.leads), len(block.rests), -1) for part, block in parts]


@jax.jit
def monomials(h: Inexact[ArrayLike, "batch n"], basis: Basis) -> Inexact[Array, "batch terms"]:
    """The value of each term: the design matrix of a fit."""
    return _products(_powers(_as_points(h, basis).T, basis.degree), basis.factors).T


def normalize(h: Float[ArrayLike, "*batch n"]) -> Float[Array, "*batch n"]:
    """h/‖h‖∞ for each example. A blank example stays blank, with a finite gradient."""
    h = jnp.asarray(h)
    scale = largest(jnp.abs(h), -1)
    return h / jnp.where(scale > 0, scale, 1)


def largest(x: Array, axis: int) -> Array:
    """`x.max(axis, keepdims=True)`, with a gradient that goes by position.

    The gradient of `max` looks for entries equal to the result. XLA may compute `x` twice with
    different rounding, and then it finds none and returns NaN.
    """
    return jnp.take_along_axis(x, x.argmax(axis, keepdims=True), axis)


def as_coeffs(coeffs: ArrayLike, basis: Basis) -> Array:
    """Checks `coeffs` against the basis, and widens them: bfloat16 phases are too coarse."""
    coeffs = jnp.asarray(coeffs)
    if coeffs.ndim not in (1, 2) or len(coeffs) != len(basis):
        raise ValueError(
            f"coeffs must have shape [{len(basis)}] or [{len(basis)}, outputs], got {coeffs.shape}"
        )
    return coeffs.astype(jnp.promote_types(coeffs.dtype, jnp.float32))


def _as_points(h: ArrayLike, basis: Basis) -> Inexact[Array, "*batch n"]:
    h = jnp.asarray(h)
    if h.shape[-1:] != (basis.n,):
        raise ValueError(f"h must have shape [..., {basis.n}], got {h.shape}")
    return h.astype(jnp.promote_types(h.dtype, jnp.float32))


def _powers(points: Inexact[Array, "n batch"], degree: int) -> Inexact[Array, "rows batch"]:
    # Repeated products, because `h ** 0.0` has a NaN gradient at 0.
    powers = [jnp.ones_like(points)]
    for _ in range(degree):
        powers.append(powers[-1] * points)
    return jnp.concatenate(powers)


def _products(
    table: Array, factors: Int[np.ndarray, "terms factors"]
) -> Inexact[Array, "terms batch"]:
    ones = jnp.ones((len(factors), table.shape[1]), table.dtype)
    return math.prod(
        (table.at[rows].get(mode="promise_in_bounds") for rows in factors.T), start=ones
    )


def _sum_blocks(
    matrices: list[Array], basis: Basis, points: Inexact[Array, "batch n"]
) -> Inexact[Array, "batch outputs"]:
    table = _powers(points.T, basis.degree)  # the batch last, so that a factor is a contiguous row
    total = jnp.zeros((), points.dtype)
    for matrix, block in zip(matrices, basis.blocks, strict=True):
        sums = jnp.einsum("lro,rb->lob", matrix, _products(table, block.rests), precision="highest")
        total += (sums * _products(table, block.leads[:, None])[:, None]).sum(0)
    return total.T
