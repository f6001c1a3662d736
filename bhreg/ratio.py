"""The two sides of the Bohnenblust-Hille inequality, ‖c‖ₚ ≤ K·sup|P| with p = 2m/(m + 1)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from bhreg.basis import Basis
from bhreg.polynomial import Coeffs, as_coeffs, divisor, evaluate, largest

Angles = Float[ArrayLike, "probes n"]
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
    coeffs: Coeffs, angles: Angles, basis: Basis, *, constant: float = 2.0, safety: float = 1.0
) -> Float[Array, ""]:
    """softplus(‖c‖ₚ / maxᵣ|P(exp(iθᵣ))| − q·Khat)², averaged over the outputs.

    Args:
        coeffs: c.
        angles: θ, in radians.
        basis: the monomials, which give m and M.
        constant: A_M.
        safety: q, a multiplier on Khat.
    """
    unit, _ = rescale(as_coeffs(coeffs, basis))
    ratio = ratio_of(unit, probe_supremum(unit, angles, basis), basis)
    return excess(ratio, basis, constant, safety).mean()


def excess(ratio: Array, basis: Basis, constant: float, safety: float) -> Array:
    """softplus(ratio − q·Khat)²."""
    khat = bound(basis.degree, basis.support, constant=constant)
    return jax.nn.softplus(ratio - safety * khat) ** 2


def on_torus(coeffs: Array, angles: Float[Array, "*batch n"], basis: Basis) -> Array:
    """P(exp(iθ))."""
    return evaluate(coeffs, jnp.exp(1j * angles.astype(coeffs.real.dtype)), basis)


def probe_supremum(coeffs: Array, angles: Angles, basis: Basis) -> Float[Array, "*outputs"]:
    """maxᵣ|P(exp(iθᵣ))|, which is at most the supremum on the torus."""
    if jnp.iscomplexobj(angles := jnp.asarray(angles)):
        raise ValueError("angles must be real, in radians, and not the phases exp(iθ)")
    if angles.ndim != 2 or angles.shape[1] != basis.n or not len(angles):
        raise ValueError(f"angles must have shape [probes, {basis.n}], got {angles.shape}")
    values = jax.vmap(lambda theta: on_torus(coeffs, theta, basis))(angles)
    return root(largest(values.real**2 + values.imag**2, 0)[0], 2)


def norm(unit: Array, p: float) -> Float[Array, "*outputs"]:
    """‖c‖ₚ, of coefficients from `rescale`."""
    return root((jnp.abs(unit) ** p).sum(0), p)


def ratio_of(unit: Array, supremum: Array, basis: Basis) -> Array:
    """‖c‖ₚ/sup|P|, for each of any number of estimates of the supremum."""
    return jnp.broadcast_to(norm(unit, exponent(basis.degree)), supremum.shape) / (supremum + EPS)


def effective_terms(unit: Array, degree: int) -> Float[Array, "*outputs"]:
    """(‖c‖ₚ/‖c‖₂)^2m, of coefficients from `rescale`. It is k for k equal ones."""
    return ((norm(unit, exponent(degree)) + EPS) / (norm(unit, 2) + EPS)) ** (2 * degree)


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


def rescale(coeffs: Array) -> tuple[Array, Float[Array, "*outputs"]]:
    """c/max|c|, whose powers neither underflow nor overflow, and max|c| as a constant."""
    scale = divisor(jnp.abs(coeffs).max(0))
    return coeffs / scale[None], scale


def root(x: Array, p: float) -> Array:
    """x^(1/p), with a gradient of 0 and not infinity at x = 0."""
    return jnp.where(x == 0, 0, jnp.where(x == 0, 1, x) ** (1 / p))
