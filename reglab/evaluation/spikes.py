"""Spike tests: the model's output when a few coordinates or weights are made large."""

from typing import Literal

import jax
from jaxtyping import Array, PRNGKeyArray
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

import frames
from reglab.base.schema import Section
from reglab.models.model import Model, Variables

Place = Literal["inputs", "activations", "weights"]


@jax.tree_util.register_static
class SpikeConfig(Section):
    block: NonNegativeInt
    sizes: tuple[PositiveFloat, ...] = (1.0, 2.0, 4.0)
    coordinates: PositiveInt | None = None

    def outputs(
        self,
        model: Model,
        place: Place,
        variables: Variables,
        x: Array,
        key: PRNGKeyArray,
        size: float,
    ) -> Array:
        """The outputs with a spike on the model's inputs, or the block's input or weights."""
        start = 0 if place == "inputs" else self.block
        x = model.activations(variables, x)[start]
        b = self.coordinates or frames.block_size(x.shape[-1], 2)
        if place == "weights":
            spiked = frames.spike_weights(key, variables.params[start], b, size)
            variables = variables.with_params(start, spiked)
        else:
            x = frames.spike(key, x, min(b, x.shape[-1]), size)
        return model.activations(variables, x, start=start)[-1]
