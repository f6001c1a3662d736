"""Climbs |P| on the torus, a few angles at a time."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bhreg.basis import Basis
from bhreg.polynomial import block_matrices, sum_terms
from bhreg.powers import powers_of
from bhreg.ratio import random_angles

SWEEPS = 3  # over all the variables, in a round
SHAKEN = 0.4  # the share of angles that a restart draws anew


def highest(coeffs: Array, key: PRNGKeyArray, basis: Basis, starts: int, rounds: int) -> Array:
    """Each round ascends, then replaces the worse half by shaken copies of the better half."""
    ascend = functools.partial(_ascend, block_matrices(coeffs[:, None], basis), basis)
    together = max(basis.n // (2 * basis.support), 1)  # so few that they seldom share a term

    def one_round(angles: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        order_key, mask_key, angle_key = jax.random.split(key, 3)
        order = jax.random.permutation(order_key, basis.n)
        visits = jnp.resize(order, (SWEEPS * basis.n // together, together))
        angles, heights = jax.lax.scan(ascend, angles, visits)
        kept = angles[jax.lax.top_k(heights[-1], starts - starts // 2)[1]] % (2 * np.pi)
        shake = jax.random.bernoulli(mask_key, SHAKEN, kept.shape)
        shaken = jnp.where(shake, random_angles(angle_key, len(kept), basis), kept)
        return jnp.concatenate([kept, shaken])[:starts], heights.max()

    keys = jax.random.split(key, rounds + 1)
    angles = random_angles(keys[0], starts, basis).at[0].set(0)  # the peak, if no sign is negative
    angles += jnp.zeros_like(coeffs[0].real)  # to vary as the coefficients do under `shard_map`
    return jax.lax.scan(one_round, angles, keys[1:])[1].max()


def _ascend(
    matrices: list[Array], basis: Basis, angles: Float[Array, "starts n"], moved: Array
) -> tuple[Array, Float[Array, " starts"]]:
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
