"""How arrays are laid over the devices."""

import jax

AXIS = "devices"


def sharding(*axes: str) -> jax.NamedSharding:
    """A copy on every device, or with `AXIS`, the first axis split among them."""
    return jax.NamedSharding(jax.sharding.Mesh(jax.devices(), AXIS), jax.P(*axes))
