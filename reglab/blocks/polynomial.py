"""The block of `bhreg`."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

import bhreg
from reglab.blocks.base import Penalized, Projection, Prunable, TaskLoss
from reglab.schema import from_presets


class Polynomial(Penalized, Prunable, Projection):
    method = "bh"
    type: Literal["polynomial"]
    degree: PositiveInt = 8
    support: PositiveInt = 2
    lower_degrees: bool = True
    terms: PositiveInt | None = None
    terms_seed: NonNegativeInt = 0
    normalize: bool = True
    weight: NonNegativeFloat = 0.001
    penalty: Annotated[bhreg.Spec | None, from_presets(bhreg.PRESETS)] = bhreg.Spec()

    def build(self, inputs: int, targets: int) -> nn.Module:
        sizes, lower = (inputs, self.degree, self.support), self.lower_degrees
        if self.terms is None:
            basis = bhreg.full_basis(*sizes, lower_degrees=lower)
        else:
            basis = bhreg.random_basis(
                *sizes, self.terms, lower_degrees=lower, seed=self.terms_seed
            )
        spec = self.penalty or bhreg.Spec()
        return bhreg.Polynomial(basis, self.features or targets, self.normalize, spec)

    def diagnose(
        self, layer: Any, x: Array, key: PRNGKeyArray, task_loss: TaskLoss
    ) -> dict[str, Array]:
        return layer.diagnostics(key)

    def fit_pruned(self, layer: Any, train: Any, validation: Any, loss: Callable) -> dict[str, Any]:
        splits = [(bhreg.normalize(x) if self.normalize else x, y) for x, y in (train, validation)]
        coeffs = bhreg.output_scale(layer.basis) * layer.coeffs
        pruned = bhreg.prune(coeffs, layer.basis, *splits, max_terms=self.prune or 1, loss=loss)
        return {
            "formulas": [bhreg.formula(column, pruned.basis) for column in pruned.coeffs.T],
            "terms": pruned.terms.tolist(),
            "coeffs": pruned.coeffs.tolist(),
            "validation_losses": pruned.validation_losses,
        }

    def load_pruned(self, layer: Any, record: dict[str, Any]) -> tuple[nn.Module, Any]:
        basis = layer.basis.subset(record["terms"])
        coeffs = jnp.array(record["coeffs"]) / bhreg.output_scale(basis)
        return layer.unbind()[0].clone(basis=basis), {"coeffs": coeffs}
