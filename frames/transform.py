"""A fast orthogonal transform of any size that spreads each coordinate over all of them."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

LARGEST_MATRIX = 32  # a longer axis is split, if it has divisors
LARGEST_PRIME_MATRIX = 512  # a longer prime axis goes through the FFT


def spread(x: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    """Multiplies by a Kronecker product of small Hadamard and Hartley matrices.

    Each factor acts on the last axis, which then moves to the front. The last one stays where it
    is, which only permutes the result and saves a pass.
    """
    *others, last = _axes(x.shape[-1])
    y = x
    for size in others:
        y = _along_last_axis(y.reshape(-1, x.shape[-1] // size, size)).mT
    return _along_last_axis(y.reshape(-1, last)).reshape(x.shape)


def unspread(x: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    """The inverse and transpose of `spread`. Each factor is its own inverse."""
    *others, last = _axes(x.shape[-1])
    y = _along_last_axis(x.reshape(-1, last))
    for size in reversed(others):
        y = _along_last_axis(y.reshape(-1, size, x.shape[-1] // size).mT)
    return y.reshape(x.shape)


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


def _along_last_axis(x: Array) -> Array:
    n = x.shape[-1]
    if n > LARGEST_PRIME_MATRIX:
        spectrum = jnp.fft.fft(x, norm="ortho")
        return spectrum.real - spectrum.imag
    if n.bit_count() == 1:
        matrix = (-1.0) ** np.bitwise_count(np.arange(n)[:, None] & np.arange(n))
    else:
        angles = 2 * np.pi / n * np.outer(np.arange(n), np.arange(n))
        matrix = np.cos(angles) + np.sin(angles)
    # Accelerators multiply float32 at reduced precision unless told, which breaks orthogonality.
    factor = jnp.asarray(matrix / math.sqrt(n), x.dtype)
    return jnp.matmul(x.reshape(-1, n), factor, precision="highest").reshape(x.shape)
