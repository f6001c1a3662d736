"""The axis that splits a batch among the devices."""

import jax

AXIS = "devices"


def sharding(*axes: str) -> jax.NamedSharding:
    """A copy on each of this process's devices, or with `AXIS`, the first axis split among them."""
    return jax.NamedSharding(jax.sharding.Mesh(jax.local_devices(), AXIS), jax.P(*axes))
