"""Spike tests: the model's scores when a few coordinates or weights are made large."""

import typing
from typing import Literal

import flax.struct
from jaxtyping import Array, PRNGKeyArray
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

import frames
from reglab.base.errors import UsageError
from reglab.base.schema import Section
from reglab.base.scores import Row
from reglab.data import Dataset
from reglab.evaluation.scores import Evaluator
from reglab.evaluation.steps import Records, Step
from reglab.models.model import Model, with_block
from reglab.models.sites import Variables

Place = Literal["inputs", "activations", "weights"]


class SpikeConfig(Section):
    block: NonNegativeInt
    sizes: tuple[PositiveFloat, ...] = (1.0, 2.0, 4.0)
    coordinates: PositiveInt | None = None


class Spikes(Step):
    keys = r"spikes.*"

    def check(self, dataset: Dataset) -> None:
        if self.config.spikes.block >= (count := len(self.config.model)):
            raise UsageError(f"spikes.block must be a position from 0 to {count - 1}")
        if dataset.task.takes_ids:
            raise UsageError("spikes do not work on tokens")

    def figures(self, evaluator: Evaluator, variables: Variables, made: Records) -> Row:
        spikes, rows = self.config.spikes, evaluator.data.splits["test"]
        return {
            f"test_spike/{place}/{size:g}/{name}": value
            for place in typing.get_args(Place)
            for size in spikes.sizes
            for name, value in evaluator.means(
                variables, rows, Spiked(size, place, spikes.block, spikes.coordinates)
            ).items()
        }


class Spiked(flax.struct.PyTreeNode):
    """The outputs with a spike on the model's inputs, or on a block's input or weights."""

    size: float
    place: Place = flax.struct.field(pytree_node=False)
    block: int = flax.struct.field(pytree_node=False)
    coordinates: int | None = flax.struct.field(pytree_node=False)

    def __call__(self, model: Model, variables: Variables, x: Array, key: PRNGKeyArray) -> Array:
        start = 0 if self.place == "inputs" else self.block
        x, name = model.inputs_of(variables, x, start), model.stages[start].name
        flat = x.reshape(len(x), -1)
        b = self.coordinates or frames.block_size(flat.shape[1], 2)
        if self.place == "weights":
            spiked = frames.spike_weights(key, variables["params"].get(name, {}), b, self.size)
            variables = with_block(variables, name, {"params": spiked})
        else:
            x = frames.spike(key, flat, min(b, flat.shape[1]), self.size).reshape(x.shape)
        return model.outputs(variables, x, start)
