"""A fast orthogonal transform of any size that spreads each coordinate over all of them."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from frames import devices

LARGEST_MATRIX = 32  # a longer axis is split, if it has divisors
LARGEST_PRIME_MATRIX = 512  # a longer prime axis goes through the FFT


def spread(x: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    """Multiplies by a Kronecker product of small Hadamard and Hartley matrices.

    Each factor acts on the last axis, which then moves to the front. The last one stays where it
    is, which only permutes the result and saves a pass.
    """
    *others, last = _axes(n := x.shape[-1])
    y = x
    while others:
        sizes = [others.pop(0)]
        while others and math.prod(sizes) * others[0] <= devices.tuning().factor:
            sizes.insert(0, others.pop(0))
        y = _along_last_axis(y, sizes).reshape(-1, n // math.prod(sizes), math.prod(sizes)).mT
    return _along_last_axis(y, [last]).reshape(x.shape)


def _along_last_axis(x: Array, sizes: list[int]) -> Array:
    if (rows := x.reshape(-1, math.prod(sizes))).shape[1] > LARGEST_PRIME_MATRIX:
        spectrum = jnp.fft.fft(rows, norm="ortho")
        return (spectrum.real - spectrum.imag).astype(x.dtype)
    return devices.einsum("ij,jk->ik", rows, functools.reduce(np.kron, map(_matrix, sizes)))


def split(n: int, parts: int) -> tuple[int, ...]:
    """Writes `n` as a product of `parts` integers of about equal size."""
    if parts == 1:
        return (n,)
    divisor = max(d for d in range(1, math.isqrt(n) + 1) if n % d == 0 and d**parts <= n)
    return (divisor, *split(n // divisor, parts - 1))


def _axes(n: int) -> list[int]:
    """As few factors of `n` as stay within `LARGEST_MATRIX`, apart from larger primes."""
    if n <= LARGEST_MATRIX or split(n, 2)[0] == 1:
        return [n]
    sizes = split(n, math.ceil(math.log2(n) / math.log2(LARGEST_MATRIX)))
    return [axis for size in sizes if size > 1 for axis in _axes(size)]


def _matrix(n: int) -> np.ndarray:
    """Hadamard's if n is a power of 2, and otherwise Hartley's."""
    if n.bit_count() == 1:
        return (-1.0) ** np.bitwise_count(np.arange(n)[:, None] & np.arange(n)) / math.sqrt(n)
    angles = 2 * np.pi / n * np.outer(np.arange(n), np.arange(n))
    return (np.cos(angles) + np.sin(angles)) / math.sqrt(n)
