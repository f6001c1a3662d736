"""How large a polynomial really gets on the torus, and whether random probes see it.

Each function takes one polynomial, `[terms]`, or a column for each of several.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from bhreg.basis import Basis
from bhreg.polynomial import as_coeffs, block_matrices, evaluate
from bhreg.ratio import EPS, bound, coefficient_norm, entropy, random_angles, rescale, scale_of
from bhreg.regularizer import Spec

PROBES_AT_ONCE = 128
ROUNDING = 1e-4  # widens the bracket by more than float32 can err


@functools.partial(jax.jit, static_argnames=("starts", "sweeps"))
def sup_bounds(
    coeffs: Float[ArrayLike, "terms *outputs"],
    key: PRNGKeyArray,
    basis: Basis,
    *,
    starts: int = 64,
    sweeps: int = 16,
) -> tuple[Float[Array, "*outputs"], Float[Array, "*outputs"]]:
    """A lower and an upper bound on sup|P(z)| over all |zⱼ| = 1. They carry no gradient.

    The lower is a value that P takes, found by coordinate ascent on the phases. The upper is
    proven: a block of the polynomial is uᵀCv with entries of u and v on the unit circle, so it is
    at most both Σ|C| and the largest singular value of C times ‖u‖‖v‖.

    Args:
        coeffs: c.
        key: draws the starting phases.
        basis: the monomials.
        starts: how many ascents run side by side.
        sweeps: how many times each visits every variable.
    """
    coeffs = jax.lax.stop_gradient(as_coeffs(coeffs, basis))
    columns = rescale(coeffs).reshape(len(basis), -1)
    angles = random_angles(key, starts, basis).at[0].set(0)  # the peak, if no sign is negative
    lower = jax.lax.map(lambda column: _ascend(column, angles, basis, sweeps), columns.T)
    upper = jnp.zeros_like(lower)
    for matrix in block_matrices(columns, basis):
        gram = jnp.einsum("lro,kro->olk", matrix, matrix.conj(), precision="highest")
        spectral = jnp.sqrt(jnp.linalg.eigvalsh(gram)[:, -1] * math.prod(matrix.shape[:2]))
        upper += jnp.minimum(spectral, jnp.abs(matrix).sum((0, 1)))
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
        "effective_terms": jnp.exp(entropy(unit, basis.degree)).mean(),
    }


def _responses(coeffs: Array, key: PRNGKeyArray, basis: Basis, probes: int) -> Array:
    if probes < 1:
        raise ValueError(f"probes must be at least 1, got {probes}")

    def respond(key: PRNGKeyArray) -> Array:
        return jnp.abs(
            evaluate(coeffs, jnp.exp(1j * random_angles(key, PROBES_AT_ONCE, basis)), basis)
        )

    keys = jax.random.split(key, math.ceil(probes / PROBES_AT_ONCE))
    return jax.lax.collapse(jax.lax.map(respond, keys), 0, 2)[:probes]


def _ascend(coeffs: Array, angles: Float[Array, "starts n"], basis: Basis, sweeps: int) -> Array:
    """Along one angle, m + 1 values fix P, and an FFT finds where it is largest."""
    nodes, grid = basis.degree + 1, 64 * basis.degree
    turns = 2 * math.pi / nodes * jnp.arange(nodes)[:, None]

    def improve(visit: Array, angles: Array) -> Array:
        j = visit % basis.n
        points = jnp.broadcast_to(angles, (nodes, *angles.shape)).at[..., j].add(turns)
        harmonics = jnp.fft.fft(evaluate(coeffs, jnp.exp(1j * points), basis), axis=0)
        best = jnp.abs(jnp.fft.ifft(harmonics, grid, axis=0)).argmax(0)
        return angles.at[:, j].add(2 * math.pi / grid * best) % (2 * math.pi)

    angles = jax.lax.fori_loop(0, sweeps * basis.n, improve, angles)
    return jnp.abs(evaluate(coeffs, jnp.exp(1j * angles), basis)).max()
