"""The two sides of the Bohnenblust-Hille inequality, ‖c‖ₚ ≤ K·sup|P| with p = 2m/(m + 1).

Each function takes one polynomial, `[terms]`, or a column for each of several.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from bhreg.basis import Basis
from bhreg.polynomial import as_coeffs, divisor, evaluate, largest

EPS = 1e-12  # added to the supremum of coefficients whose largest is 1, so it is relative
SMOOTHING = 1e-3  # of the mean c², added to each; for p < 1 the slope at 0 would be infinite


def bound(degree: int, support: int, *, constant: float = 2.0) -> float:
    """Khat = A_M^(M/m) · m^((M² − 1)/2m), for degree m, support M and `constant` A_M."""
    for name, value in {"degree": degree, "support": support, "constant": constant}.items():
        if not isinstance(value, jax.core.Tracer) and not value > 0:
            raise ValueError(f"{name} must be positive, got {value}")
    return constant ** (support / degree) * degree ** ((support**2.0 - 1) / (2.0 * degree))


def exponent(degree: int) -> float:
    """The inequality's p."""
    return 2 * degree / (degree + 1)


def probe_penalty(
    coeffs: Float[ArrayLike, "terms *outputs"],
    angles: Float[ArrayLike, "probes n"],
    basis: Basis,
    *,
    constant: float = 2.0,
    safety: float = 1.0,
) -> Float[Array, ""]:
    """softplus(‖c‖ₚ / maxᵣ|P(exp(iθᵣ))| − q·Khat)², averaged over the outputs.

    Args:
        coeffs: c.
        angles: θ, in radians.
        basis: the monomials, which give m and M.
        constant: A_M.
        safety: q, a multiplier on Khat.
    """
    unit = rescale(as_coeffs(coeffs, basis))
    ratio = coefficient_norm(unit, basis.degree) / (probe_supremum(unit, angles, basis) + EPS)
    return excess(ratio, basis, constant, safety).mean()


def excess(ratio: Array, basis: Basis, constant: float, safety: float) -> Array:
    """softplus(ratio − q·Khat)²."""
    khat = bound(basis.degree, basis.support, constant=constant)
    return jax.nn.softplus(ratio - safety * khat) ** 2


def on_torus(coeffs: Array, angles: Float[Array, "*batch n"], basis: Basis) -> Array:
    """P(exp(iθ))."""
    return evaluate(coeffs, jnp.exp(1j * angles.astype(coeffs.real.dtype)), basis)


def probe_supremum(coeffs: Array, angles: ArrayLike, basis: Basis) -> Float[Array, "*outputs"]:
    """maxᵣ|P(exp(iθᵣ))|, which is at most the supremum on the torus."""
    if jnp.iscomplexobj(angles := jnp.asarray(angles)):
        raise ValueError("angles must be real, in radians, and not the phases exp(iθ)")
    if angles.ndim != 2 or angles.shape[1] != basis.n or not len(angles):
        raise ValueError(f"angles must have shape [probes, {basis.n}], got {angles.shape}")
    values = jax.vmap(lambda theta: on_torus(coeffs, theta, basis))(angles)
    return root(largest(values.real**2 + values.imag**2, 0)[0], 2)


def coefficient_norm(unit: Array, degree: int) -> Float[Array, "*outputs"]:
    """‖c‖ₚ with p = 2m/(m + 1), of coefficients from `rescale`."""
    p = exponent(degree)
    return root((jnp.abs(unit) ** p).sum(0), p)


def effective_terms(unit: Array, degree: int) -> Float[Array, "*outputs"]:
    """(‖c‖ₚ/‖c‖₂)^2m, of coefficients from `rescale`. It is k for k equal ones."""
    norms = coefficient_norm(unit, degree), root((jnp.abs(unit) ** 2).sum(0), 2)
    return ((norms[0] + EPS) / (norms[1] + EPS)) ** (2 * degree)


def entropy(unit: Array, p: float) -> Float[Array, "*outputs"]:
    """2p/(2 − p)·log(‖c‖ₚ/‖c‖₂), smoothed at 0, of coefficients from `rescale`.

    It is the Rényi entropy of order p/2 of the shares c²/‖c‖₂². That is near log k for k equal
    terms, whatever p and the degree, so one weight suits them all.
    """
    squares, floor = (unit * unit.conj()).real, SMOOTHING / len(unit)
    is_blank = (total := squares.sum(0)) == 0
    shares = squares / jnp.where(is_blank, 1, total)[None] + floor
    powers = jnp.sqrt(jnp.sqrt(shares)) if p == 0.5 else shares ** (p / 2)  # roots are faster
    return jnp.log(jnp.where(is_blank, 1, (powers - floor ** (p / 2)).sum(0))) / (1 - p / 2)


def random_angles(key: PRNGKeyArray, probes: int, basis: Basis) -> Float[Array, "probes n"]:
    return jax.random.uniform(key, (probes, basis.n), maxval=2 * jnp.pi)


def magnitude(x: Array) -> Array:
    """|x|, with a gradient of 0 at 0. That of `jnp.abs` is 1, which would move a pruned term."""
    return jnp.where(x == 0, 0, jnp.abs(x))


def rescale(coeffs: Array) -> Array:
    """c/max|c|: its powers neither underflow nor overflow, and a ratio of norms is unchanged."""
    return coeffs / scale_of(coeffs)[None]


def scale_of(coeffs: Array) -> Float[Array, "*outputs"]:
    """max|c| as a constant, or 1 if that is 0."""
    return divisor(jnp.abs(coeffs).max(0))


def root(x: Array, p: float) -> Array:
    """x^(1/p), with a gradient of 0 and not infinity at x = 0."""
    return jnp.where(x == 0, 0, jnp.where(x == 0, 1, x) ** (1 / p))
