"""The step after training that cuts down each block whose `prune` is set."""

import functools
from typing import Any

import jax
from jaxtyping import Array

from reglab.blocks import Prunable
from reglab.data import Dataset, Examples
from reglab.evaluation import evenly_spaced
from reglab.model import Model, Variables

MAX_EXAMPLES = 16_384  # from each split, since a refit sees all of them at every iteration


def prunable(model: Model) -> dict[int, Prunable]:
    blocks = enumerate(model.blocks)
    return {i: block for i, block in blocks if isinstance(block, Prunable) and block.prune}


def prune(
    model: Model, variables: Variables, dataset: Dataset, examples: Examples
) -> tuple[Model, Variables, dict[str, Any]]:
    """The pruned model and its variables, with a record for each pruned block."""

    def loss(model: Model, variables: Variables, index: int, outputs: Array, y: Array) -> Array:
        return model.loss_after(
            variables, index, functools.partial(dataset.task.loss, y=y), outputs
        )

    rows = (evenly_spaced(dataset.splits[split], MAX_EXAMPLES) for split in ("train", "validation"))
    batches = [examples.take(sample) for sample in rows]
    records: dict[str, Any] = {}
    for index, block in prunable(model).items():
        activations = jax.jit(model.activations)
        train, validation = ((activations(variables, x)[index], y) for x, y in batches)
        layer, tail = model.bind(variables, index), functools.partial(loss, model, variables, index)
        record = {f"model.{index}": block.fit_pruned(layer, train, validation, tail)}
        model, variables = reload(model, variables, record)
        records |= record
    return model, variables, records


def reload(model: Model, variables: Variables, records: dict[str, Any]) -> tuple[Model, Variables]:
    """The pruned model again, from the trained one and the records that `prune` returned."""
    for index, block in enumerate(model.blocks):
        if isinstance(block, Prunable) and (record := records.get(f"model.{index}")):
            smaller = block.load_pruned(model.bind(variables, index), record)
            model, variables = model.replace(variables, index, *smaller)
    return model, variables
