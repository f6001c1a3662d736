"""The step after training that cuts down each block whose `prune` is set."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array

from reglab.base import devices
from reglab.data import Dataset, Examples
from reglab.evaluation.scores import evenly_spaced
from reglab.models.blocks import Prunable, prunable
from reglab.models.model import Model, Variables
from reglab.tasks import Task

MAX_EXAMPLES = 16_384  # from each split, since a refit sees all of them at every iteration


def prune(
    model: Model, variables: Variables, dataset: Dataset, examples: Examples
) -> tuple[Variables, dict[str, Any]]:
    """The pruned variables, and a record for each pruned block."""
    rows = [evenly_spaced(dataset.splits[split], MAX_EXAMPLES) for split in ("train", "validation")]
    records: dict[str, Any] = {}
    for index, block in prunable(model.blocks).items():
        train, validation = (_inputs(model, variables, index, examples, sample) for sample in rows)
        loss = jax.tree_util.Partial(_loss_after(index), model, variables, examples.task)
        record = block.fit_pruned(model.bind(variables, index), train, validation, loss)
        records[f"model.{index}"] = record
        variables = apply(model, variables, records)
    return variables, records


def apply(model: Model, variables: Variables, records: dict[str, Any]) -> Variables:
    """The pruned variables, from the trained ones and the records that `prune` returned."""
    for index, block in enumerate(model.blocks):
        if isinstance(block, Prunable) and (record := records.get(f"model.{index}")):
            params = block.pruned_params(model.bind(variables, index), record)
            variables = variables.with_params(index, jax.device_put(params, devices.sharding()))
    return variables


@functools.partial(jax.jit, static_argnames="index")
def _inputs(
    model: Model, variables: Variables, index: int, examples: Examples, rows: Array
) -> tuple[Array, Array]:
    x, y = examples.take(rows)
    return model.activations(variables, x)[index], y


@functools.cache  # the same function for every run, so that they share the refit's compilation
def _loss_after(index: int) -> Callable:
    def loss(model: Model, variables: Variables, task: Task, outputs: Array, y: Array) -> Array:
        return model.loss_after(variables, index, functools.partial(task.loss, y=y), outputs)

    return loss
