"""The Poisson random-feature layer."""

from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from poissonrf import chaos, regularizer
from poissonrf.atoms import center, sample_counts


class PoissonFeatures(nn.Module):
    """F(h) = Σ_{j≠k} aⱼ(h)aₖ(h)ξⱼξₖ, with a(h) = Wh + b learned.

    The centred counts ξ are drawn once and live in the "constants" collection. E[F] = 0 for every
    input, so counts drawn anew at each step would carry no signal.

    Attributes:
        features: the number of outputs, each with its own counts.
        rates: λ, one for each atom. See `equal_rates`.
        spec: the scaling of a(h), and the form of `penalty`.
    """

    features: int
    rates: tuple[float, ...]
    spec: regularizer.Spec = regularizer.PRESETS["default"]

    @nn.compact
    def __call__(self, h: Float[Array, "*batch n"]) -> Float[Array, "*batch features"]:
        atoms = len(self.rates)
        # Inputs of unit variance start with Σaⱼ² near 1/√2, where Var F is near 1.
        init = nn.initializers.variance_scaling(2**-0.5 / atoms, "fan_in", "normal")
        params = {
            "kernel": self.param("kernel", init, (h.shape[-1], atoms)),
            "bias": self.param("bias", nn.initializers.zeros, (atoms,)),
        }
        xi = self.variable("constants", "xi", self._draw_noise).value
        return chaos.features(regularizer.coefficients(params, h, self.spec), xi)

    def penalty(
        self, h: Float[Array, "*batch n"], **keywords: Any
    ) -> tuple[Float[Array, ""], regularizer.Info]:
        """`poissonrf.penalty` with this layer's parameters, counts, rates and spec."""
        params, xi = self.variables["params"], self.variables["constants"]["xi"]
        rates = np.asarray(self.rates)
        return regularizer.penalty(params, h, self.spec, xi=xi, rates=rates, **keywords)

    @nn.nowrap
    def _draw_noise(self) -> Float[Array, "features atoms"]:
        rates = np.asarray(self.rates)
        return center(sample_counts(self.make_rng("params"), rates, self.features), rates)
