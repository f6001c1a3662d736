"""The block of `bhreg`."""

from typing import Annotated, Any, ClassVar, Literal, Self

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

import bhreg
from reglab.base.schema import from_presets
from reglab.models.blocks.base import Penalized, Place, Projection, Shape


class Polynomial(Penalized, Projection):
    method = "bh"
    unshaping: ClassVar[set[str]] = {"weight", "prune"}
    type: Literal["polynomial"]
    degree: PositiveInt = 8
    support: PositiveInt = 2
    lower_degrees: bool = True
    terms: PositiveInt | None = None
    terms_seed: NonNegativeInt = 0
    normalize: bool | Literal["auto", "terms"] = "auto"
    gain: PositiveFloat | Literal["auto"] = "auto"
    prune: PositiveInt | None = None
    audit: PositiveInt | None = None
    weight: NonNegativeFloat = 0.001
    penalty: Annotated[bhreg.Spec | None, from_presets(bhreg.PRESETS)] = bhreg.Spec()

    def resolved(self, place: Place) -> Self:
        """Dividing an example by its largest entry loses its scale, which raw inputs must keep."""
        normalize, gain = self.normalize, self.gain
        if normalize == "auto":
            is_divided = place.sample.shape[1] > 1 and np.allclose(np.abs(place.sample).max(1), 1)
            normalize = bool(place.follows_learning or is_divided or self.implied()) or "terms"
        if normalize == "terms" and gain == "auto":
            gain = bhreg.Polynomial.gain if place.is_adaptive else 2.0
        return self.model_copy(update={"normalize": normalize, "gain": gain})

    def implied(self) -> dict[str, Any]:
        is_specified = self.penalty and self.penalty.form == "probes"
        return {"normalize": True} if is_specified and self.normalize == "auto" else {}

    def build(self, shape: Shape, targets: int) -> nn.Module:
        sizes, lower = (shape[0], self.degree, self.support), self.lower_degrees
        if self.terms is None:
            basis = bhreg.full_basis(*sizes, lower_degrees=lower)
        else:
            basis = bhreg.random_basis(
                *sizes, self.terms, lower_degrees=lower, seed=self.terms_seed
            )
        spec = self.penalty or bhreg.Spec()
        normalize: Any = self.normalize
        layer = bhreg.Polynomial(basis, self.features or targets, normalize, spec)
        if normalize != "terms":
            if self.gain != "auto":
                raise ValueError("gain is for normalize: terms")
            return layer
        # From 0 a table's fit does not depend on its columns' signs. Hidden outputs must differ.
        if not self.features and self.activation == "identity":
            layer = layer.clone(coeffs_init=nn.initializers.zeros)
        return layer.clone(gain=self.gain)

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

    def for_prediction(self, layer: Any, rows: int) -> tuple[nn.Module, Any]:
        """A pruned layer evaluates only the terms that it kept."""
        (module, variables), kept = layer.unbind(), np.flatnonzero(np.any(layer.coeffs, axis=1))
        if len(kept) in (0, len(layer.basis)):
            return module, variables
        coeffs, module = layer.coeffs[kept], module.clone(basis=layer.basis.subset(kept))
        if self.normalize != "terms":
            coeffs *= bhreg.output_scale(layer.basis) / bhreg.output_scale(module.basis)
            return module, {"params": {"coeffs": coeffs}}
        constants = {**variables["constants"], "scales": layer.scales()[kept]}
        return module, {"params": {"coeffs": coeffs}, "constants": constants}
