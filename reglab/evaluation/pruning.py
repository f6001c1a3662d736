"""The step after training that cuts down each polynomial block whose `prune` is set."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

import bhreg
from reglab.base import devices
from reglab.base.errors import UsageError
from reglab.data import Batch, Dataset, Examples
from reglab.evaluation import formulas
from reglab.evaluation.scores import Evaluator, evenly_spaced
from reglab.evaluation.steps import Edit, Records
from reglab.models.blocks import Block, Polynomial
from reglab.models.model import Model, with_block
from reglab.models.sites import Variables
from reglab.tasks import Regression, Task

MAX_EXAMPLES = 16_384  # from each split, since a refit sees all of them at every iteration
ROWS_AT_ONCE = 512


class Pruning(Edit):
    keys, file, before = r"model\.\d+\.prune", "pruned.json", "unpruned_"

    def check(self, dataset: Dataset) -> None:
        if not len(dataset.splits["validation"]):
            raise UsageError("prune chooses its terms on validation data, so raise data.validation")
        if dataset.task.takes_ids:
            raise UsageError("prune does not work on tokens")

    def make(self, evaluator: Evaluator, variables: Variables) -> Records:
        model, examples, data = evaluator.model, evaluator.examples, evaluator.data
        batches = [
            data.batch(evenly_spaced(data.splits[split], MAX_EXAMPLES))
            for split in ("train", "validation")
        ]
        records: Records = {}
        for index, most in limits(self.config.model).items():
            layer = model.bind(variables, index)
            train, validation = (_points(model, variables, index, examples, b) for b in batches)
            options = _loss(model, variables, index, examples.task)
            coeffs = layer.scales()[:, None] * layer.coeffs
            pruned = bhreg.prune(coeffs, layer.basis, train, validation, max_terms=most, **options)
            record = formulas.describe(pruned, layer, index, model, evaluator.data) | {
                "terms": pruned.terms.tolist(),
                "coeffs": pruned.coeffs.tolist(),
                "validation_losses": {str(k): v for k, v in pruned.validation_losses.items()},
            }
            records[name := model.stages[index].name] = record
            variables = self.apply(model, variables, {name: record})
        return records

    @staticmethod
    def apply(model: Model, variables: Variables, records: Records) -> Variables:
        for index, stage in enumerate(model.stages):
            if record := records.get(stage.name):
                layer = model.bind(variables, index)
                coeffs, scales = np.zeros_like(layer.coeffs), np.asarray(layer.scales())[:, None]
                coeffs[record["terms"]] = record["coeffs"]
                np.divide(coeffs, scales, coeffs, where=scales > 0)
                params = jax.device_put({"coeffs": coeffs}, devices.sharding())
                variables = with_block(variables, stage.name, {"params": params})
        return variables

    def figures(self, evaluator: Evaluator, variables: Variables, made: Records) -> dict[str, Any]:
        return {
            "pruned_parameters": sum(
                int(np.count_nonzero(leaf)) if name in made else leaf.size
                for name, params in jax.device_get(variables["params"]).items()
                for leaf in jax.tree.leaves(params)
            ),
            "formulas": {name: record["formulas"] for name, record in made.items()},
            "formula_legends": {name: record["legend"] for name, record in made.items()},
        }


def limits(blocks: Sequence[Block]) -> dict[int, int]:
    """The most terms that each pruned block may keep, by its position."""
    return {i: b.prune for i, b in enumerate(blocks) if isinstance(b, Polynomial) and b.prune}


@functools.partial(jax.jit, static_argnames="index")
def _points(
    model: Model, variables: Variables, index: int, examples: Examples, batch: Batch
) -> tuple[Array, Array]:
    def point(example: Batch) -> tuple[Array, Array]:
        x, y = examples.take(jax.tree.map(lambda array: array[None], example))
        x = model.stages[index].receive(model.inputs_of(variables, x, index))
        return model.bind(variables, index).points(x)[0], y[0]

    return jax.lax.map(point, batch, batch_size=ROWS_AT_ONCE)


def _loss(model: Model, variables: Variables, index: int, task: Task) -> dict[str, Any]:
    """The keywords that give `bhreg.prune` the task's loss. It solves its own default exactly."""
    is_last = index == len(model.stages) - 1
    is_output = is_last and model.stages[index].block.activation == "identity"
    if is_output and isinstance(task, Regression) and not task.own_loss:
        return {}
    return {"loss": jax.tree_util.Partial(_loss_after(index), model, variables, task)}


@functools.cache  # the same function for every run, so that they share the refit's compilation
def _loss_after(index: int) -> Callable:
    def loss(model: Model, variables: Variables, task: Task, outputs: Array, y: Array) -> Array:
        x = model.stages[index].block.activate(outputs)
        return task.loss(model.outputs(variables, x, index + 1), y)

    return loss
