"""Every choice that depends on the device. They change the speed and the rounding alone."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

LARGE = 2**27  # multiplications. A smaller matrix product is too quick for its precision to matter.


class Tuning(NamedTuple):
    held: int  # products at once. More go in chunks, which are recomputed for the gradient.
    gathered: int  # the same, for scattered terms
    gathers_pairs: bool  # halves their work, but the gradient then adds into shared rows
    precision: str  # of a large real float32 matrix product. The others take "highest".


# Scratch memory past 32 MB is mapped anew on every call, and gathers must stay in the cache.
CPU = Tuning(3 * 2**20, 2**16, True, "highest")
# Chunks run one after another, so they only bound the memory. Three passes err by about 1e-5.
ACCELERATOR = Tuning(2**28, 2**26, False, "BF16_BF16_F32_X3")


def tuning() -> Tuning:
    if (device := jax.local_devices()[0]).platform == "cpu":
        return CPU
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    has_bfloat16 = device.platform == "tpu" or (major.isdigit() and int(major) >= 8)
    is_fast = has_bfloat16 and jax.default_matmul_precision.value not in ("highest", "float32")
    return ACCELERATOR if is_fast else ACCELERATOR._replace(precision="highest")


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    """A CPU's default is float32 already, and asking for more slows its thin products."""
    is_large = a.dtype == b.dtype == "float32" and a.size * b.shape[-1] >= LARGE
    precisions = {"cpu": "default", "default": tuning().precision if is_large else "highest"}
    branches = {name: functools.partial(jnp.matmul, precision=p) for name, p in precisions.items()}
    return jax.lax.platform_dependent(a, b, **branches)
