"""The random-feature layers. Their noise is drawn once, and lives in the "constants" collection."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import flax.linen as nn
import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from poissonrf import chaos, devices, masks, measures, regularizer, wrapped
from poissonrf.arrays import check_positive, wide_product
from poissonrf.atoms import center, sample_counts
from poissonrf.kernels import KernelLike
from poissonrf.noise import Noise, Sparse, sparsify

SPARSE_SHARE = 1 / 256  # of atoms active, at or under which the sparse path is faster on a CPU


class PoissonFeatures(nn.Module):
    """F(h) = Σ_{j≠k} Kⱼₖ(h)ξⱼξₖ. E[F] = 0 for every h, so noise drawn anew would carry no signal.

    Every method passes the keywords that it does not know on to the kernel module, and `train` if
    that takes it.

    Attributes:
        kernel: a module from h to a kernel: one of `poissonrf.learned`, or your own.
        features: the number of outputs, each with its own counts.
        rates: λ, one for each atom. See `rates_for`.
        noise: "gaussian" draws standard normals for ξ, which gives the Gaussian control.
        sparse: touch only the active atoms. None does so where that is known to be faster.
        spec: the scaling of the kernel, and the form of `penalty`.
        dtype: of the output. None infers it from the input and the kernel's parameters. The sums
            are in at least float32 either way.
    """

    kernel: nn.Module
    features: int
    rates: Sequence[float] | ArrayLike
    noise: Literal["poisson", "gaussian"] = "poisson"
    sparse: bool | None = None
    spec: regularizer.Spec = regularizer.PRESETS["default"]
    dtype: DTypeLike | None = None

    def __post_init__(self) -> None:
        if (rates := np.asarray(self.rates, float)).ndim != 1:
            raise ValueError(f"rates must have shape [atoms], got {rates.shape}")
        self.rates = tuple(rates.tolist())  # hashable, so that equal layers share a compilation
        super().__post_init__()

    def setup(self) -> None:
        xi = self.variable("constants", "xi", self._draw_noise).value
        if isinstance(xi, Mapping):  # from a checkpoint restored with no target
            xi = Sparse(**xi)
        # The variables are the same on every backend, so a checkpoint moves between them.
        use_sparse = self.sparse or devices.tuning().adapts
        self.xi = xi.xi if isinstance(xi, Sparse) and not use_sparse else xi

    def __call__(
        self, h: Float[Array, "*batch n"], *, train: bool = False, **keywords: Any
    ) -> Float[Array, "*batch features"]:
        a = self.kernel(h, **wrapped.keywords_for(self.kernel, keywords | {"train": train}))
        features = chaos.features(self.spec.scale(a), self.xi)
        return features.astype(wrapped.output_dtype(self.kernel, h, self.dtype))

    def penalty(
        self,
        h: Float[Array, "*batch n"],
        *,
        mask: masks.Mask = None,
        key: PRNGKeyArray | None = None,
        state: None = None,
        axis_name: Hashable | None = None,
        call_keywords: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> tuple[Float[Array, ""], regularizer.Info]:
        """`poissonrf.penalty` of this layer. `call_keywords` holds the kernel's that clash."""
        return regularizer.penalty(
            {},
            self._kernel_of(h, mask, key, {**keywords, **(call_keywords or {})}),
            self.spec,
            xi=self.xi,
            rates=np.array(self.rates),
            mask=mask,
            key=key,
            state=state,
            axis_name=axis_name,
        )

    def diagnostics(
        self,
        h: Float[Array, "*batch n"],
        key: PRNGKeyArray,
        *,
        mask: masks.Mask = None,
        call_keywords: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> dict[str, Array]:
        """`poissonrf.diagnostics` of this layer. The keywords are as in `penalty`."""
        a = self.spec.scale(self._kernel_of(h, mask, key, {**keywords, **(call_keywords or {})}))
        rates, counts = np.array(self.rates), self.noise == "poisson"
        return measures.diagnostics(a, self.xi, rates, key, counts=counts, mask=mask)

    def _kernel_of(
        self, h: Array, mask: masks.Mask, key: PRNGKeyArray | None, keywords: Mapping[str, Any]
    ) -> KernelLike:
        """The kernel of `h`, with no second update of the module's running statistics."""
        h, keywords = masks.fill(h, mask), {"train": False, **keywords}
        if self.is_initializing():  # perhaps before any call has made its variables
            return self.kernel(h, **wrapped.keywords_for(self.kernel, keywords))
        return wrapped.call_copy(self.kernel, key, keywords, h)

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
    """The baseline: h·Z/√n, with Z a fixed standard normal matrix, stored in `param_dtype`."""

    features: int
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, h: Float[Array, "*batch n"]) -> Float[Array, "*batch features"]:
        def draw() -> Array:
            shape = h.shape[-1], self.features
            return jax.random.normal(self.make_rng("params"), shape, self.param_dtype)

        projection = self.variable("constants", "projection", draw).value
        y = wide_product(h, projection) / h.shape[-1] ** 0.5
        return y.astype(nn.dtypes.canonicalize_dtype(h, projection, dtype=self.dtype))
