"""How large a polynomial really gets on the torus, and whether random probes see it.

Each function takes one polynomial, `[terms]`, or a column for each of several.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bhreg.basis import Basis
from bhreg.polynomial import Coeffs, as_coeffs, block_matrices, sum_terms
from bhreg.powers import powers_of
from bhreg.ratio import bound, effective_terms, on_torus, random_angles, ratio_of, rescale
from bhreg.regularizer import Spec

SWEEPS = 3  # over all the variables, in a round of ascent
SHAKEN = 0.4  # the share of angles that a restart draws anew
ROUNDING = 1e-4  # widens the bracket by more than float32 can err


@functools.partial(jax.jit, static_argnames=("starts", "rounds"))
def sup_bounds(
    coeffs: Coeffs, key: PRNGKeyArray, basis: Basis, *, starts: int | None = None, rounds: int = 16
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
    unit, scale = rescale(jax.lax.stop_gradient(as_coeffs(coeffs, basis)))
    columns = unit.reshape(len(basis), -1)
    starts = starts or min(max(2**18 // len(basis), 8), 512)
    lower = jax.lax.map(lambda column: _highest(column, key, basis, starts, rounds), columns.T)
    *matrices, scattered = block_matrices(columns, basis)
    upper = jnp.abs(scattered).sum(0)
    for matrix in matrices:
        wide = matrix if matrix.shape[1] <= matrix.shape[2] else matrix.swapaxes(1, 2)
        gram = jnp.einsum("slro,skro->solk", wide, wide.conj(), precision="highest")
        spectral = jnp.sqrt(jnp.linalg.eigvalsh(gram)[..., -1] * matrix[0, ..., 0].size)
        upper += jnp.minimum(spectral, jnp.abs(matrix).sum((1, 2))).sum(0)
    lower, upper = (scale * x.reshape(scale.shape) for x in (lower, upper))
    return (1 - ROUNDING) * lower, (1 + ROUNDING) * upper


@functools.partial(jax.jit, static_argnames="probes")
def worst_response(
    coeffs: Coeffs, key: PRNGKeyArray, basis: Basis, probes: int = 10_000
) -> Float[Array, "*outputs"]:
    """The largest |P| on fresh random phases."""
    return _responses(as_coeffs(coeffs, basis), key, basis, probes).max(0)


@functools.partial(jax.jit, static_argnames="probes")
def ratio_curve(
    coeffs: Coeffs, key: PRNGKeyArray, basis: Basis, probes: int = 10_000
) -> Float[Array, "probes *outputs"]:
    """‖c‖ₚ over the largest of the first R responses, for R from 1 to `probes`.

    If it still falls well past the R used in training, undersampling has inflated the penalty.
    """
    unit, _ = rescale(as_coeffs(coeffs, basis))
    return ratio_of(unit, jax.lax.cummax(_responses(unit, key, basis, probes)), basis)


def diagnostics(coeffs: Coeffs, key: PRNGKeyArray, basis: Basis, spec: Spec) -> dict[str, Array]:
    """Statistics on `spec.validation_probes` probes, averaged over the outputs."""
    unit, scale = rescale(as_coeffs(coeffs, basis))
    supremum = worst_response(unit, key, basis, spec.validation_probes)
    ratio = ratio_of(unit, supremum, basis).mean()
    return {
        "ratio": ratio,
        "ratio_over_bound": ratio / bound(basis.degree, basis.support, constant=spec.constant),
        "worst_response": (scale * supremum).mean(),
        "effective_terms": effective_terms(unit, basis.degree).mean(),
    }


def _responses(coeffs: Array, key: PRNGKeyArray, basis: Basis, probes: int) -> Array:
    if probes < 1:
        raise ValueError(f"probes must be at least 1, got {probes}")
    return jnp.abs(on_torus(coeffs, random_angles(key, probes, basis), basis))


def _highest(coeffs: Array, key: PRNGKeyArray, basis: Basis, starts: int, rounds: int) -> Array:
    """Each round ascends, then replaces the worse half by shaken copies of the better half."""
    ascend = functools.partial(_ascend, block_matrices(coeffs[:, None], basis), basis)
    together = max(basis.n // (2 * basis.support), 1)  # so few that they seldom share a term

    def draw(key: PRNGKeyArray, count: int) -> Array:
        return random_angles(key, count, basis).astype(coeffs.real.dtype)

    def one_round(angles: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        order_key, mask_key, angle_key = jax.random.split(key, 3)
        order = jax.random.permutation(order_key, basis.n)
        visits = jnp.resize(order, (SWEEPS * basis.n // together, together))
        angles, heights = jax.lax.scan(ascend, angles, visits)
        kept = angles[jax.lax.top_k(heights[-1], starts - starts // 2)[1]] % (2 * np.pi)
        shake = jax.random.bernoulli(mask_key, SHAKEN, kept.shape)
        shaken = jnp.where(shake, draw(angle_key, len(kept)), kept)
        return jnp.concatenate([kept, shaken])[:starts], heights.max()

    keys = jax.random.split(key, rounds + 1)
    angles = draw(keys[0], starts).at[0].set(0)  # the peak, if no sign is negative
    angles += jnp.zeros_like(coeffs[0].real)  # to vary as the coefficients do under `shard_map`
    return jax.lax.scan(one_round, angles, keys[1:])[1].max()


def _ascend(matrices: list, basis: Basis, angles: Array, moved: Array) -> tuple[Array, Array]:
    """Turns each of the `moved` angles to where P reaches furthest in its present direction.

    Turning θⱼ by δ adds Σₐ Hₐ(exp(iaδ) − 1), where Hₐ is the sum of the terms with zⱼᵃ. That is zⱼᵃ
    times P's slope in it, so one gradient gives every H. Also returns |P| before the turn.
    """
    m, powers = basis.degree, powers_of(jnp.exp(1j * angles), basis.degree)
    values, pullback = jax.vjp(functools.partial(sum_terms, matrices, basis), powers)
    parts = zip(powers, *pullback(values.conj()), strict=True)
    harmonics = jnp.stack([(power * slope)[:, moved] for power, slope in parts][1:], -1)
    fine = np.pi / m / np.array([8, 16, 32, 64])
    turns = np.r_[np.linspace(0, 2 * np.pi, 6 * m, endpoint=False), fine, -fine]
    phases = np.outer(np.arange(1, m + 1), turns)
    waves = jnp.concatenate([harmonics.real, harmonics.imag], -1)
    best = jnp.matmul(waves, np.r_[np.cos(phases), -np.sin(phases)], precision="highest").argmax(-1)
    turned = angles.at[:, moved].add(jnp.asarray(turns, angles.dtype)[best], unique_indices=True)
    return turned, jnp.abs(values[:, 0])
