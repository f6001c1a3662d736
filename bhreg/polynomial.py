"""Evaluates a polynomial by matrix products."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Inexact

from bhreg.basis import Basis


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
    coeffs, h = as_coeffs(coeffs, basis), jnp.asarray(h)
    if h.shape[-1:] != (basis.n,):
        raise ValueError(f"h must have shape [..., {basis.n}], got {h.shape}")
    # The batch goes last, so that picking a factor copies one contiguous row.
    points = h.reshape(-1, basis.n).T.astype(jnp.result_type(h, coeffs))
    table = _powers(points, basis.degree)
    columns = coeffs.reshape(len(basis), -1)
    cells = jnp.zeros((sum(block.size for block in basis.blocks), columns.shape[1]), coeffs.dtype)
    cells = cells.at[basis.cells].set(columns, unique_indices=True, mode="promise_in_bounds")

    total, start = jnp.zeros((), points.dtype), 0
    for block in basis.blocks:
        matrix = cells[start : start + block.size].reshape(len(block.leads), len(block.rests), -1)
        start += block.size
        rests = jnp.ones((len(block.rests), points.shape[1]), points.dtype)
        for rows in block.rests.T:
            rests *= _pick(table, rows)
        sums = jnp.einsum("lro,rb->lob", matrix, rests, precision="highest")
        total += (sums * _pick(table, block.leads)[:, None]).sum(0)
    return total.T.reshape(h.shape[:-1] + coeffs.shape[1:])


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


def _powers(points: Inexact[Array, "n batch"], degree: int) -> Inexact[Array, "rows batch"]:
    # Repeated products, because `h ** 0.0` has a NaN gradient at 0.
    powers = [jnp.ones_like(points)]
    for _ in range(degree):
        powers.append(powers[-1] * points)
    return jnp.concatenate(powers)


def _pick(table: Array, rows: ArrayLike) -> Array:
    return table.at[rows].get(mode="promise_in_bounds")
