"""Raises the penalty's weight only while the activations are coherent."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

DECAY = 0.9  # of the moving averages
SMALL_BULK_ERROR = 1.1  # times the Gaussian value


class State(NamedTuple):
    """The schedule's state. It starts as zeros.

    Attributes:
        weight: λ, between 0 and 1.
        coherence: a moving average of the unrotated top-b energy over its Gaussian value.
        bulk_error: a moving average of q_N over its Gaussian value.
    """

    weight: Float[Array, ""]
    coherence: Float[Array, ""]
    bulk_error: Float[Array, ""]


def update(state: State, coherence: Array, bulk_error: Array, target: float, rate: float) -> State:
    """Moves λ in proportion to the excess coherence, since switching it on and off oscillates."""
    coherence = DECAY * state.coherence + (1 - DECAY) * coherence
    bulk_error = DECAY * state.bulk_error + (1 - DECAY) * bulk_error
    change = rate * (coherence / target - 1)
    change = jnp.where(bulk_error > SMALL_BULK_ERROR, change, jnp.minimum(change, 0))
    return State(jnp.clip(state.weight + change, 0, 1), coherence, bulk_error)
