"""Every choice that depends on the device. They change the speed and the rounding alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike


class Tuning(NamedTuple):
    factor: int  # the largest Kronecker product of a frame's factors that is applied as one
    held: int  # numbers between two cores at once. More go in chunks, recomputed for the gradient.
    wide_speed: float  # the FLOPs a second of one wide product, over those of a chain of thin ones
    counted_share: float  # of a row, from which on its top entries are found by counting
    precision: str  # of a large float32 rotation. Three bfloat16 passes err by about 1e-5.


CPU = Tuning(1, 2**19, 1.75, 1 / 32, "highest")
# It waits for memory and not for arithmetic, and runs chunks one after another.
ACCELERATOR = Tuning(256, 2**29, 6, 2, "BF16_BF16_F32_X3")
LARGE = 2**22  # numbers. A smaller array is rotated too quickly for its precision to cost time.


def tuning() -> Tuning:
    if (device := jax.local_devices()[0]).platform == "cpu":
        return CPU
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    has_bfloat16 = device.platform == "tpu" or (major.isdigit() and int(major) >= 8)
    is_exact = jax.default_matmul_precision.value in ("highest", "float32")
    return (
        ACCELERATOR if has_bfloat16 and not is_exact else ACCELERATOR._replace(precision="highest")
    )


def einsum(subscripts: str, x: Array, matrix: ArrayLike) -> Array:
    """In the type of `x`. The default precision of float32 would break a frame's orthogonality."""
    precision = tuning().precision if x.dtype == jnp.float32 and x.size >= LARGE else "highest"
    return jnp.einsum(subscripts, x, jnp.asarray(matrix, x.dtype), precision=precision)
