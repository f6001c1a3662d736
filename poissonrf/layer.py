"""The random-feature layers. Their noise is drawn once, and lives in the "constants" collection."""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from poissonrf import chaos, masks, measures, regularizer
from poissonrf.arrays import check_positive
from poissonrf.atoms import center, sample_counts
from poissonrf.noise import Noise, Sparse, sparsify

SPARSE_SHARE = 1 / 256  # of atoms active, at or under which the sparse path is faster on a CPU


class PoissonFeatures(nn.Module):
    """F(h) = Σ_{j≠k} Kⱼₖ(h)ξⱼξₖ. E[F] = 0 for every h, so noise drawn anew would carry no signal.

    Attributes:
        kernel: a module from h to a kernel: one of `poissonrf.learned`, or your own.
        features: the number of outputs, each with its own counts.
        rates: λ, one for each atom. See `rates_for`.
        noise: "gaussian" draws standard normals for ξ, which gives the Gaussian control.
        sparse: touch only the active atoms. None does so where that is known to be faster.
        spec: the scaling of the kernel, and the form of `penalty`.
    """

    kernel: nn.Module
    features: int
    rates: tuple[float, ...]
    noise: Literal["poisson", "gaussian"] = "poisson"
    sparse: bool | None = None
    spec: regularizer.Spec = regularizer.PRESETS["default"]

    def setup(self) -> None:
        xi = self.variable("constants", "xi", self._draw_noise).value
        # The variables are the same on every backend, so a checkpoint moves between them.
        use_sparse = self.sparse or jax.default_backend() == "cpu"
        self.xi = xi.xi if isinstance(xi, Sparse) and not use_sparse else xi

    def __call__(self, h: Float[Array, "*batch n"]) -> Float[Array, "*batch features"]:
        return chaos.features(self.spec.scale(self.kernel(h)), self.xi)

    def penalty(
        self, h: Float[Array, "*batch n"], **keywords: Any
    ) -> tuple[Float[Array, ""], regularizer.Info]:
        """`poissonrf.penalty` with this layer's parameters, kernel, noise, rates and spec."""
        keywords |= {
            "kernel": self.kernel.unbind()[0],
            "xi": self.xi,
            "rates": np.array(self.rates),
        }
        # From the kernel itself: made in a compact method, it belongs to that method's module.
        params = {"kernel": self.kernel.variables.get("params", {})}
        return regularizer.penalty(params, h, self.spec, **keywords)

    def diagnostics(
        self, h: Float[Array, "*batch n"], key: PRNGKeyArray, *, mask: masks.Mask = None
    ) -> dict[str, Array]:
        """`poissonrf.diagnostics` of this layer."""
        a = self.spec.scale(self.kernel(masks.fill(jnp.asarray(h), mask)))
        rates, counts = np.array(self.rates), self.noise == "poisson"
        return measures.diagnostics(a, self.xi, rates, key, counts=counts, mask=mask)

    @nn.nowrap
    def _draw_noise(self) -> Noise:
        key, rates = self.make_rng("params"), np.array(self.rates)
        check_positive("rates", rates)
        if self.noise == "gaussian" and not self.sparse:
            return jax.random.normal(key, (self.features, len(rates)))
        if self.noise != "poisson":
            raise ValueError(f"noise must be 'poisson', or 'gaussian' if dense, got {self.noise!r}")
        xi = center(sample_counts(key, rates, self.features), rates)
        is_rare = -np.expm1(-rates).mean() <= SPARSE_SHARE
        return sparsify(xi, rates) if (is_rare if self.sparse is None else self.sparse) else xi


class GaussianProjection(nn.Module):
    """The baseline: h·Z/√n, with Z a fixed standard normal matrix."""

    features: int

    @nn.compact
    def __call__(self, h: Float[Array, "*batch n"]) -> Float[Array, "*batch features"]:
        def draw() -> Array:
            return jax.random.normal(self.make_rng("params"), (h.shape[-1], self.features))

        return h @ self.variable("constants", "projection", draw).value / h.shape[-1] ** 0.5
