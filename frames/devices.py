"""Every choice that depends on the device. They change the speed and the rounding alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array


class Tuning(NamedTuple):
    factor: int  # the largest Kronecker product of a frame's factors that is applied as one
    held: int  # numbers between two cores at once. More go in chunks, recomputed for the gradient.
    wide_speed: float  # the FLOPs a second of one wide product, over those of a chain of thin ones
    counted_share: float  # of a row, from which on its top entries are found by counting
    precision: str  # of a large float32 rotation. Three bfloat16 passes err by about 1e-5.


CPU = Tuning(1, 2**19, 1.75, 1 / 32, "highest")
# It waits for memory and not for arithmetic, and runs chunks one after another.
ACCELERATOR = Tuning(256, 2**29, 6, 2, "BF16_BF16_F32_X3")
LARGE, THIN = 2**27, 32  # in a product with fewer multiplications or columns, precision is free


def tuning() -> Tuning:
    if (device := jax.local_devices()[0]).platform == "cpu":
        return CPU
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    has_bfloat16 = device.platform == "tpu" or (major.isdigit() and int(major) >= 8)
    is_fast = has_bfloat16 and jax.default_matmul_precision.value not in ("highest", "float32")
    return ACCELERATOR if is_fast else ACCELERATOR._replace(precision="highest")


def einsum(subscripts: str, x: Array, matrix: Any) -> Array:
    """In the type of `x`. The default precision of float32 would break a frame's orthogonality."""
    is_large = x.dtype == jnp.float32 and x.size * matrix.shape[-1] >= LARGE
    precision = tuning().precision if is_large and matrix.shape[-1] > THIN else "highest"
    precision = "default" if x.dtype == jnp.bfloat16 else precision
    return jnp.einsum(subscripts, x, jnp.asarray(matrix, x.dtype), precision=precision)
