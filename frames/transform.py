"""A fast orthogonal transform of any size that spreads each coordinate over all of them."""

import math

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float

LARGEST_MATRIX = 64  # a longer axis is split in two, if it has a divisor
LARGEST_PRIME_MATRIX = 512  # a longer prime axis goes through the FFT


def spread(x: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    """Multiplies by a Kronecker product of small Hadamard and Hartley matrices.

    Each is symmetric and orthogonal, so the transform is its own inverse.
    """
    sizes = _axes(x.shape[-1])
    y = x.reshape(-1, *sizes)
    for axis in range(1, y.ndim):
        y = jnp.moveaxis(_along_last_axis(jnp.moveaxis(y, axis, -1)), -1, axis)
    return y.reshape(x.shape)


def split(n: int, parts: int) -> tuple[int, ...]:
    """Writes `n` as a product of `parts` integers of about equal size."""
    if parts == 1:
        return (n,)
    divisor = max(d for d in range(1, math.isqrt(n) + 1) if n % d == 0 and d**parts <= n)
    return (divisor, *split(n // divisor, parts - 1))


def _axes(n: int) -> tuple[int, ...]:
    small, large = split(n, 2)
    return (n,) if n <= LARGEST_MATRIX or small == 1 else (*_axes(small), *_axes(large))


def _along_last_axis(x: Array) -> Array:
    n = x.shape[-1]
    if n > LARGEST_PRIME_MATRIX:
        spectrum = jnp.fft.fft(x, norm="ortho")
        return spectrum.real - spectrum.imag
    if n.bit_count() == 1:
        matrix = scipy.linalg.hadamard(n)
    else:
        angles = 2 * np.pi / n * np.outer(np.arange(n), np.arange(n))
        matrix = np.cos(angles) + np.sin(angles)
    # Accelerators multiply float32 at reduced precision unless told, which breaks orthogonality.
    return jnp.matmul(x, jnp.asarray(matrix / math.sqrt(n), x.dtype), precision="highest")
