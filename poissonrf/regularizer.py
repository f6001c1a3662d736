"""The add-one penalty on a layer of Poisson features."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Mapping
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from poissonrf import chaos
from poissonrf.arrays import as_float
from poissonrf.energies import energy, expected_energy, sampled_energy

EPS = 1e-8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """The options of `penalty`, and of the layer whose scaling it must share.

    Attributes:
        energy: "exact" sums over all atoms at the frozen counts, "sampled" estimates that sum, and
            "expected" is its mean over the counts.
        normalize: scale each example to Var F = 1, and penalise E₄ itself. Otherwise the penalty is
            E₄/(stop_gradient(V)² + ε) + β(V − 1)², with V the minibatch variance of the features.
        samples: the atoms drawn for each example, when sampled.
        variance_weight: β.
    """

    energy: Literal["exact", "expected", "sampled"] = "exact"
    normalize: bool = True
    samples: int = 16
    variance_weight: float = 1.0

    def __post_init__(self) -> None:
        if self.energy not in ("exact", "expected", "sampled"):
            raise ValueError(
                f"energy must be 'exact', 'expected' or 'sampled', got {self.energy!r}"
            )
        for name, least in {"samples": 1, "variance_weight": 0}.items():
            if not least <= (value := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} must be finite and at least {least}, got {value}")


PRESETS = {"default": Spec(), "specified": Spec(energy="sampled", normalize=False)}


class Info(NamedTuple):
    """Diagnostics for each example.

    Attributes:
        energy: E₄, in the spec's form.
        variance: the exact Var F.
        state: the `state` of the next call.
    """

    energy: Float[Array, "*batch"]
    variance: Float[Array, "*batch"]
    state: None


def coefficients(
    params: Mapping[str, ArrayLike], h: Float[ArrayLike, "*batch n"], spec: Spec
) -> Float[Array, "*batch atoms"]:
    """a(h) = Wh + b, scaled to Var F = 1 if the spec says so."""
    h, kernel = as_float(h), as_float(params["kernel"])
    if h.shape[-1:] != kernel.shape[:1]:
        raise ValueError(f"batch must have shape [..., {len(kernel)}], got {h.shape}")
    a = h @ kernel + jnp.expand_dims(params["bias"], range(h.ndim - 1))
    return chaos.normalize(a) if spec.normalize else a


@functools.partial(jax.jit, static_argnames=("spec", "axis_name"))
def penalty(
    params: Mapping[str, ArrayLike],
    batch: Float[ArrayLike, "*batch n"],
    spec: Spec = PRESETS["default"],
    *,
    xi: Float[ArrayLike, "features atoms"],
    rates: Float[ArrayLike, " atoms"],
    key: PRNGKeyArray | None = None,
    state: None = None,
    axis_name: Hashable | None = None,
) -> tuple[Float[Array, ""], Info]:
    """The normalised fourth add-one energy of a `PoissonFeatures` layer, averaged over the batch.

    Args:
        params: the layer's parameters, `{"kernel": [n, atoms], "bias": [atoms]}`.
        batch: h, the layer's input.
        spec: the form of the penalty.
        xi: the layer's centred counts.
        rates: λ, the atoms' rates.
        key: draws the sampled atoms. Give every device the same one.
        state: `info.state` of the last call, or None at the start.
        axis_name: the mapped axis over which the batch is split, if any.

    Returns:
        The unweighted penalty, and its diagnostics.
    """

    def batch_mean(x: Array) -> Array:
        return x.mean() if axis_name is None else jax.lax.pmean(x.mean(), axis_name)

    a = coefficients(params, batch, spec)
    if spec.energy == "exact":
        energies = energy(a, xi, rates)
    elif spec.energy == "expected":
        energies = expected_energy(a, rates)
    elif key is None:
        raise ValueError("key is needed to sample atoms")
    else:
        energies = sampled_energy(a, xi, rates, key, spec.samples, axis_name=axis_name)

    value = batch_mean(energies)
    if not spec.normalize:
        outputs = chaos.features(a, xi)
        var = batch_mean((outputs - batch_mean(outputs)) ** 2)
        # A gradient through the denominator would reward heavy tails, which raise the variance.
        value = value / (jax.lax.stop_gradient(var) ** 2 + EPS)
        value += spec.variance_weight * (var - 1) ** 2
    return value, Info(energies, chaos.variance(a), state)
