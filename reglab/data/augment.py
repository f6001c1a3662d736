"""Flips and crops the images of a training step, on the device."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reglab.base.devices import AXIS
from reglab.base.errors import UsageError
from reglab.base.scaling import is_channels_first


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Augmentation:
    """`flip` mirrors left and right. `crop` shifts by up to an eighth, and pads with zeros."""

    kinds: tuple[str, ...]
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if self.kinds and len(self.shape) not in (2, 3):
            raise UsageError(
                f"data.augment needs images, but an example has shape {self.shape}; "
                "set data.augment=none"
            )

    def __call__(self, key: PRNGKeyArray, x: Float[Array, "batch inputs"]) -> Array:
        """Draws for the whole batch, so that the result is the same on any number of devices."""
        if not self.kinds:
            return x
        key, count = jax.random.fold_in(key, 2**31), jax.lax.axis_size(AXIS) * len(x)
        own = jax.random.uniform(key, (count, 3)).reshape(-1, len(x), 3)[jax.lax.axis_index(AXIS)]
        return jax.vmap(self._one)(own, x.reshape(-1, *self.shape)).reshape(x.shape)

    def _one(self, draws: Float[Array, "3"], image: Array) -> Array:
        height, width = (1, 2) if is_channels_first(self.shape) else (0, 1)
        if "flip" in self.kinds:
            image = jnp.where(draws[0] < 0.5, jnp.flip(image, width), image)
        if "crop" in self.kinds:
            pads, starts = [(0, 0)] * image.ndim, [jnp.int32(0)] * image.ndim
            for axis, draw in zip((height, width), draws[1:], strict=True):
                most = max(self.shape[axis] // 8, 1)
                pads[axis], starts[axis] = (most, most), (draw * (2 * most + 1)).astype(jnp.int32)
            image = jax.lax.dynamic_slice(jnp.pad(image, pads), starts, self.shape)
        return image
