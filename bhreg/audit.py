"""How large a polynomial really gets on the torus, and whether random probes see it.

Each function takes one polynomial, `[terms]`, or a column for each of several.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from bhreg.ascent import highest
from bhreg.basis import Basis
from bhreg.polynomial import as_coeffs, block_matrices
from bhreg.ratio import (
    EPS,
    bound,
    coefficient_norm,
    effective_terms,
    on_torus,
    random_angles,
    rescale,
    scale_of,
)
from bhreg.regularizer import Spec

PROBES_AT_ONCE = 128
ROUNDING = 1e-4  # widens the bracket by more than float32 can err


@functools.partial(jax.jit, static_argnames=("starts", "rounds"))
def sup_bounds(
    coeffs: Float[ArrayLike, "terms *outputs"],
    key: PRNGKeyArray,
    basis: Basis,
    *,
    starts: int | None = None,
    rounds: int = 16,
) -> tuple[Float[Array, "*outputs"], Float[Array, "*outputs"]]:
    """A lower and an upper bound on sup|P(z)| over all |zⱼ| = 1. They carry no gradient.

    The lower is a value that P takes, found by coordinate ascent on the phases. The upper is
    proven: a block of the polynomial is uᵀCv with entries of u and v on the unit circle, so it is
    at most both Σ|C| and the largest singular value of C times ‖u‖‖v‖.

    Args:
        coeffs: c.
        key: draws the starting phases.
        basis: the monomials.
        starts: how many ascents run side by side. None takes 8 to 512, fewer for more terms.
        rounds: how many times the worse half of them restart near the better half.
    """
    coeffs = jax.lax.stop_gradient(as_coeffs(coeffs, basis))
    columns = rescale(coeffs).reshape(len(basis), -1)
    starts = starts or min(max(2**18 // len(basis), 8), 512)
    lower = jax.lax.map(lambda column: highest(column, key, basis, starts, rounds), columns.T)
    *matrices, scattered = block_matrices(columns, basis)
    upper = jnp.abs(scattered).sum(0)
    for matrix in matrices:
        wide = matrix if matrix.shape[1] <= matrix.shape[2] else matrix.swapaxes(1, 2)
        gram = jnp.einsum("slro,skro->solk", wide, wide.conj(), precision="highest")
        spectral = jnp.sqrt(jnp.linalg.eigvalsh(gram)[..., -1] * math.prod(matrix.shape[1:3]))
        upper += jnp.minimum(spectral, jnp.abs(matrix).sum((1, 2))).sum(0)
    lower, upper = (scale_of(coeffs) * x.reshape(coeffs.shape[1:]) for x in (lower, upper))
    return (1 - ROUNDING) * lower, (1 + ROUNDING) * upper


@functools.partial(jax.jit, static_argnames="probes")
def worst_response(
    coeffs: Float[ArrayLike, "terms *outputs"],
    key: PRNGKeyArray,
    basis: Basis,
    probes: int = 10_000,
) -> Float[Array, "*outputs"]:
    """The largest |P| on fresh random phases, which are drawn and evaluated a few at a time."""
    return _responses(as_coeffs(coeffs, basis), key, basis, probes).max(0)


@functools.partial(jax.jit, static_argnames="probes")
def ratio_curve(
    coeffs: Float[ArrayLike, "terms *outputs"],
    key: PRNGKeyArray,
    basis: Basis,
    probes: int = 10_000,
) -> Float[Array, "probes *outputs"]:
    """‖c‖ₚ over the largest of the first R responses, for R from 1 to `probes`.

    If it still falls well past the R used in training, undersampling has inflated the penalty.
    """
    unit = rescale(as_coeffs(coeffs, basis))
    suprema = jax.lax.cummax(_responses(unit, key, basis, probes))
    return coefficient_norm(unit, basis.degree)[None] / (suprema + EPS)


def diagnostics(
    coeffs: Float[ArrayLike, "terms *outputs"], key: PRNGKeyArray, basis: Basis, spec: Spec
) -> dict[str, Float[Array, ""]]:
    """Statistics on `spec.validation_probes` probes, averaged over the outputs."""
    coeffs = as_coeffs(coeffs, basis)
    unit = rescale(coeffs)
    supremum = worst_response(unit, key, basis, spec.validation_probes)
    ratio = (coefficient_norm(unit, basis.degree) / (supremum + EPS)).mean()
    return {
        "ratio": ratio,
        "ratio_over_bound": ratio / bound(basis.degree, basis.support, constant=spec.constant),
        "worst_response": (scale_of(coeffs) * supremum).mean(),
        "effective_terms": effective_terms(unit, basis.degree).mean(),
    }


def _responses(coeffs: Array, key: PRNGKeyArray, basis: Basis, probes: int) -> Array:
    if probes < 1:
        raise ValueError(f"probes must be at least 1, got {probes}")

    def respond(key: PRNGKeyArray) -> Array:
        return jnp.abs(on_torus(coeffs, random_angles(key, PROBES_AT_ONCE, basis), basis))

    keys = jax.random.split(key, math.ceil(probes / PROBES_AT_ONCE))
    return jax.lax.collapse(jax.lax.map(respond, keys), 0, 2)[:probes]
