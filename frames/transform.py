"""A fast orthogonal transform of any size that spreads each coordinate over all of them."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from frames import devices

LARGEST_MATRIX = 32  # a longer axis is split, if it has divisors
LARGEST_PRIME_MATRIX = 512  # a longer prime axis goes through the FFT


def spread(
    x: Float[Array, "#count rows n"], signs: Float[Array, "count n"]
) -> Float[Array, "count rows n"]:
    """Multiplies x by each row of signs, and then by a Kronecker product of small matrices.

    A row's axes (c, d, …) come out as (d, …, c). The signs go into the matrix of d, and each later
    product takes the first axis and puts it last, so no other pass touches every frame's copy.
    """
    groups, rows, n = x.shape
    c, *rest = reversed(_axes(n))
    first, limit = np.ones((1, 1)), LARGEST_PRIME_MATRIX
    while rest and len(first) * rest[0] <= min(limit, 4 * rows):  # or it outweighs the copies
        first, limit = np.kron(first, _matrix(rest.pop(0))), devices.tuning().factor
    axes = c, len(first), math.prod(rest)
    signed = signs.reshape(groups, -1, *axes, 1) * np.expand_dims(first, (0, 1, 2, 4))
    y = devices.einsum("gbcdm,grcdme->mcgbre", x.reshape(groups, rows, *axes), signed)
    for size in (*rest, c):
        y = y.reshape(size, -1)
        if size <= LARGEST_PRIME_MATRIX:
            y = devices.einsum("ji,jk->ik", y, _matrix(size))
        else:
            spectrum = jnp.fft.fft(y.T, norm="ortho")
            y = (spectrum.real - spectrum.imag).astype(x.dtype)
    return y.reshape(groups, rows, signed.shape[1], n).swapaxes(1, 2).reshape(len(signs), rows, n)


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
