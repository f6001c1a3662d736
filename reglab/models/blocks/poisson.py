"""The blocks of `poissonrf`."""

import dataclasses
from typing import Annotated, Any, Literal

import flax.linen as nn
import numpy as np
from jaxtyping import Array
from pydantic import Field, NonNegativeFloat, PositiveFloat

import poissonrf
from reglab.base.schema import from_presets
from reglab.models.blocks.base import Penalized, Projection, Shape


class Gaussian(Projection):
    learns = False
    type: Literal["gaussian"]

    def build(self, shape: Shape, targets: int) -> nn.Module:
        return poissonrf.GaussianProjection(self.features or targets)

    def diagnose(self, y: Array) -> dict[str, Array]:
        return {"kurtosis": poissonrf.kurtosis(y)}


class Poisson(Penalized, Projection):
    method = "poisson"
    type: Literal["poisson"]
    kernel: Literal["product", "low_rank", "full"] = "product"
    order: Annotated[int, Field(ge=1, le=4)] = 2
    rank: Annotated[int, Field(ge=1, le=256)] = 4
    atoms: Annotated[int, Field(ge=2, le=2**20)] = 128
    active: PositiveFloat | None = None
    spread: Annotated[float, Field(ge=1)] = 1.0
    rates: tuple[PositiveFloat, ...] | PositiveFloat | None = None
    noise: Literal["poisson", "gaussian"] = "poisson"
    sparse: bool | None = None
    normalize: bool | Literal["auto"] = "auto"
    weight: NonNegativeFloat = 0.0003
    penalty: Annotated[poissonrf.Spec | None, from_presets(poissonrf.PRESETS)] = poissonrf.Spec()

    def build(self, shape: Shape, targets: int) -> nn.Module:
        features, spec = self.features or targets, self.penalty or poissonrf.Spec()
        if self.normalize is True and not spec.normalize:
            raise ValueError("normalize is true here and false in its penalty; keep one")
        spec = dataclasses.replace(spec, normalize=False) if self.normalize is False else spec
        return poissonrf.PoissonFeatures(
            self._kernel(), features, self._rates(), self.noise, self.sparse, spec
        )

    def implied(self) -> dict[str, Any]:
        return {"normalize": False} if self.penalty and not self.penalty.normalize else {}

    def _kernel(self) -> nn.Module:
        if self.kernel == "product":
            return poissonrf.ProductKernel(self.atoms, self.order)
        if self.order != 2:
            raise ValueError(f"the {self.kernel} kernel has order 2 only")
        if self.kernel == "full":
            return poissonrf.FullKernel(self.atoms)
        return poissonrf.LowRankKernel(self.atoms, self.rank)

    def _rates(self) -> tuple[float, ...]:
        if self.rates is None:
            return poissonrf.rates_for(
                self.atoms, self.active or self.atoms / 4, spread=self.spread
            )
        if self.active or self.spread != 1:
            raise ValueError("give rates, or else active and spread; active=null unsets that key")
        if np.size(self.rates) not in (1, self.atoms):
            raise ValueError(f"rates has {np.size(self.rates)} entries, but atoms is {self.atoms}")
        return tuple(np.broadcast_to(self.rates, self.atoms).tolist())
