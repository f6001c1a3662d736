"""Every choice that depends on the device. They change the speed and the rounding alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array


class Tuning(NamedTuple):
    adapts: bool  # branches on the data, and scatters. A GPU waits for the host at each branch.
    held: int  # slopes at once. More go in chunks, which are recomputed for the gradient.
    precision: str  # of a large float32 product. Three bfloat16 passes err by about 1e-5.


CPU = Tuning(True, 2**20, "highest")
ACCELERATOR = Tuning(False, 2**28, "BF16_BF16_F32_X3")
LARGE = 2**27  # multiplications. A smaller product is too quick for its precision to cost time.


def tuning() -> Tuning:
    if (device := jax.local_devices()[0]).platform == "cpu":
        return CPU
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    has_bfloat16 = device.platform == "tpu" or (major.isdigit() and int(major) >= 8)
    is_fast = has_bfloat16 and jax.default_matmul_precision.value not in ("highest", "float32")
    return ACCELERATOR if is_fast else ACCELERATOR._replace(precision="highest")


def matmul(x: Array, y: Array) -> Array:
    """x·y for sums that cancel, whatever the default precision is."""
    is_large = x.dtype == y.dtype == jnp.float32 and x.size * y.shape[-1] >= LARGE
    return jnp.matmul(x, y, precision=tuning().precision if is_large else "highest")
