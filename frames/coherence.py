"""How much a vector is concentrated in a few coordinates."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Float

from frames import devices
from frames.arrays import as_float, peak

SLICES = 16  # of a row, added as whole arrays, since a CPU sums along an axis far more slowly


def top_energy(x: Float[ArrayLike, "*batch n"], b: int) -> Float[Array, "*batch"]:
    """The share of ‖x‖² in the `b` largest entries, or 0 for a blank `x`."""
    squares = _rescale(x) ** 2
    if not 1 <= b <= squares.shape[-1]:
        raise ValueError(f"b must be between 1 and the width of x, {squares.shape[-1]}, got {b}")
    if b < devices.tuning().counted_share * squares.shape[-1]:
        return jax.lax.top_k(squares, b)[0].sum(-1) / _energy(squares)
    return (_top_weights(jax.lax.stop_gradient(squares), b) * squares).sum(-1) / _energy(squares)


def bulk_error(x: Float[ArrayLike, "*batch n"], order: int) -> Float[Array, "*batch"]:
    """q_N = N^(−(p−1)/2)·(mean |uᵢ|³)^p, with u = √N·x/‖x‖ and p = `order`.

    It is N^(−(p−1)/2) for a flat x, and 1 for an x spread evenly over N^(1/p) coordinates.
    """
    if order < 1:
        raise ValueError(f"order must be at least 1, got {order}")
    unit = _rescale(x)
    n = unit.shape[-1]
    third_moment = n**0.5 * (jnp.abs(unit) ** 3).sum(-1) / _energy(unit**2) ** 1.5
    return (n ** ((1 - order) / (2 * order)) * third_moment) ** order


def block_size(n: int, order: int) -> int:
    """b = N^(1/p), rounded: the size of the coherent block."""
    return round(n ** (1 / order))


def gaussian_top_energy(n: int, b: int) -> float:
    """The mean `top_energy` of a Gaussian vector, which is what a random frame leaves of any input.

    An entry z counts if fewer than b of the other n − 1 are larger, so this is E[z²·P(that)].
    """
    z = np.linspace(0, 9, 9001)
    counted = scipy.special.bdtr(b - 1, n - 1, scipy.special.erfc(z / math.sqrt(2)))
    return float(np.trapezoid(z**2 * np.exp(-(z**2) / 2) * counted, z) * math.sqrt(2 / math.pi))


def gaussian_bulk_error(n: int, order: int) -> float:
    """`bulk_error` of a long Gaussian vector, whose mean |uᵢ|³ is √(8/π)."""
    return n ** ((1 - order) / 2) * (8 / math.pi) ** (order / 2)


def _rescale(x: ArrayLike) -> Array:
    if not (x := as_float(x)).ndim:
        raise ValueError("x must have shape [..., n], got a scalar")
    return x / peak(x)


def _top_weights(squares: Array, b: int) -> Array:
    """1 on the b largest of these numbers in [0, 1], and 0 elsewhere. Ties share what is left.

    They sort as their bits do, so counting finds the b-th largest bit by bit. Unlike `lax.top_k`,
    its time does not grow with b.
    """
    bits = jax.lax.bitcast_convert_type(squares.astype(jnp.float32), jnp.int32)
    padded = jnp.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % SLICES)])

    def count(least: Array) -> Array:
        hits = ((part >= least).astype(jnp.int32) for part in jnp.split(padded, SLICES, -1))
        return functools.reduce(jnp.add, hits).sum(-1, keepdims=True)

    def settle(i: Array, edge: Array) -> Array:
        higher = edge | jnp.int32(2**29 >> i)
        return jnp.where(count(higher) >= b, higher, edge)

    edge = jax.lax.fori_loop(0, 30, settle, jnp.zeros_like(bits[..., :1]))
    above, reached = (count(least).astype(squares.dtype) for least in (edge + 1, edge))
    return jnp.where(bits > edge, 1, (bits == edge) * (b - above) / (reached - above))


def _energy(squares: Array) -> Array:
    total = squares.sum(-1)
    return jnp.where(total == 0, 1, total)
