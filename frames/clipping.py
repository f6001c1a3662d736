"""Limits the entries of a layer's input, so that a spike cannot swamp the rest."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from frames.arrays import as_float

Limit = float | Literal["relative"] | None
MULTIPLE = 5  # of a side's mean. Less clips more of a spike, and costs accuracy in regression
ROUNDS = 2  # of clipping, each of which leaves less of a spike in that mean


def clip(x: Float[ArrayLike, "*batch n"], limit: Limit) -> Float[Array, "*batch n"]:
    """`x` within ±`limit`, in at least float32.

    "relative" gives each example an upper and a lower limit, in proportion to its own entries. They
    are found apart, so that behind a ReLU the lower one is near 0.
    """
    x = as_float(x)
    if limit is None:
        return x
    if limit == "relative":
        lower, upper = -_upper_limit(-x), _upper_limit(x)
        return jnp.where(x > upper, upper, jnp.where(x < lower, lower, x))
    if isinstance(limit, str) or not limit > 0:
        raise ValueError(f'clip must be above 0, "relative" or None, got {limit!r}')
    return jnp.clip(x, -float(limit), float(limit))


def _upper_limit(x: Float[Array, "*batch n"]) -> Float[Array, "*batch 1"]:
    positive = jax.nn.relu(x)
    limit = MULTIPLE * positive.mean(-1, keepdims=True)
    for _ in range(ROUNDS):
        limit = MULTIPLE * jnp.minimum(positive, limit).mean(-1, keepdims=True)
    return limit
