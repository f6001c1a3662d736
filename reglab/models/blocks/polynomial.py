"""The block of `bhreg`."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

import bhreg
from reglab.base.schema import from_presets
from reglab.models.blocks.base import Penalized, Projection, Prunable


class Polynomial(Penalized, Prunable, Projection):
    method = "bh"
    type: Literal["polynomial"]
    degree: PositiveInt = 8
    support: PositiveInt = 2
    lower_degrees: bool = True
    terms: PositiveInt | None = None
    terms_seed: NonNegativeInt = 0
    normalize: bool = True
    audit: PositiveInt | None = None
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

    def closing_audit(self, layer: Any, key: PRNGKeyArray) -> dict[str, Array]:
        if self.audit is None:
            return {}
        probe_key, search_key = jax.random.split(key)
        lower, upper = bhreg.sup_bounds(layer.coeffs, search_key, layer.basis, starts=self.audit)
        worst = bhreg.worst_response(layer.coeffs, probe_key, layer.basis)
        return {
            "fresh_response": worst.mean(),
            "sup_lower": lower.mean(),
            "sup_upper": upper.mean(),
        }

    def freeze(self, layer: Any) -> tuple[nn.Module, Any]:
        """A pruned layer evaluates only the terms that it kept."""
        kept = np.flatnonzero(np.any(layer.coeffs, axis=1))
        if len(kept) in (0, len(layer.basis)):
            return layer.unbind()
        basis = layer.basis.subset(kept)
        coeffs = layer.coeffs[kept] * bhreg.output_scale(layer.basis) / bhreg.output_scale(basis)
        return layer.unbind()[0].clone(basis=basis), {"params": {"coeffs": coeffs}}

    def fit_pruned(self, layer: Any, train: Any, validation: Any, loss: Callable) -> dict[str, Any]:
        splits = [(bhreg.normalize(x) if self.normalize else x, y) for x, y in (train, validation)]
        coeffs = bhreg.output_scale(layer.basis) * layer.coeffs
        pruned = bhreg.prune(coeffs, layer.basis, *splits, max_terms=self.prune or 1, loss=loss)
        return {
            "formulas": [
                bhreg.formula(column, pruned.basis) for column in np.transpose(pruned.coeffs)
            ],
            "terms": pruned.terms.tolist(),
            "coeffs": pruned.coeffs.tolist(),
            "validation_losses": pruned.validation_losses,
        }

    def pruned_params(self, layer: Any, record: dict[str, Any]) -> Any:
        coeffs = np.zeros_like(layer.coeffs)
        coeffs[record["terms"]] = record["coeffs"]
        return {"coeffs": coeffs / bhreg.output_scale(layer.basis)}
