"""The axis that splits a batch among the devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

AXIS = "devices"


def is_cpu() -> bool:
    """Only there does a loop of unknown length cost nothing, and a convolution in a loop much."""
    return jax.default_backend() == "cpu"


def sharding(*axes: str) -> jax.NamedSharding:
    """A copy on each of this process's devices, or with `AXIS`, the first axis split among them."""
    return jax.NamedSharding(jax.sharding.Mesh(jax.local_devices(), AXIS), jax.P(*axes))


def on_one_device(f: Callable[[], Any]) -> Any:
    """Calls `f` where `AXIS` has a meaning, outside the step."""
    return jax.vmap(f, out_axes=None, axis_name=AXIS, axis_size=1)()


def sum_over_processes(values: np.ndarray) -> np.ndarray:
    """Of float64 numbers, which travel as their bits. Every process must call it."""
    if jax.process_count() == 1:
        return values
    bits = multihost_utils.process_allgather(values.view(np.uint32))
    return np.array(bits).view(np.float64).sum(0)


def average(tree: Any) -> Any:
    """The mean over the devices, inside the step. Counters take their largest value."""
    if jax.lax.axis_size(AXIS) == 1:  # it would still copy each array
        return tree

    def reduced(leaf: jax.Array) -> jax.Array:
        is_real = jnp.issubdtype(leaf.dtype, jnp.inexact)
        return jax.lax.pmean(leaf, AXIS) if is_real else jax.lax.pmax(leaf, AXIS)

    return jax.tree.map(reduced, tree)
