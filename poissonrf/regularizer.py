"""The add-one penalty on a layer of Poisson features."""

import dataclasses
import functools
import math
import typing
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from poissonrf import chaos, energies, masks, wrapped
from poissonrf.kernels import Kernel, KernelLike, as_kernel
from poissonrf.noise import NoiseLike

EPS = 1e-8
Energy = Literal["exact", "expected", "sampled", "moment", "none"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """The options of `penalty`, and of the layer whose scaling it must share.

    Attributes:
        energy: "exact" sums over all atoms at the frozen counts, "sampled" estimates that sum, and
            "expected" is its mean over the counts. The controls "moment" and "none" put F⁴ or 0
            in its place.
        normalize: scale each example to Var F = 1, and penalise E₄ itself. Otherwise the penalty is
            E₄/(stop_gradient(V)² + ε) + β(V − 1)², with V the minibatch variance of the features.
        samples: the atoms drawn for each example, when sampled.
        importance: draw them by `poissonrf.importance`, and not uniformly.
        variance_weight: β. The first term pulls V down, and wins unless β is over 4·E₄/V².
    """

    energy: Energy = "exact"
    normalize: bool = True
    samples: int = 16
    importance: bool = False
    variance_weight: float = 100.0

    def __post_init__(self) -> None:
        if self.energy not in typing.get_args(Energy):
            raise ValueError(
                f"energy must be one of {typing.get_args(Energy)}, got {self.energy!r}"
            )
        for name, least in {"samples": 1, "variance_weight": 0}.items():
            if not least <= (value := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} must be finite and at least {least}, got {value}")

    def scale(self, a: KernelLike) -> Kernel:
        """The kernel that the features are computed from."""
        return chaos.normalize(a) if self.normalize else as_kernel(a)


PRESETS = {"default": Spec(), "specified": Spec(energy="sampled", normalize=False)}


class Info(NamedTuple):
    """Diagnostics over the batch.

    Attributes:
        penalty: the penalty's value.
        energy: the mean of E₄, in the spec's form.
        variance: V, or None if each example is normalised.
        state: the `state` of the next call. This penalty has none.
    """

    penalty: Float[Array, ""]
    energy: Float[Array, ""]
    variance: Float[Array, ""] | None
    state: None


@functools.partial(jax.jit, static_argnames=("spec", "kernel", "axis_name"))
def penalty(
    params: Any,
    batch: Float[ArrayLike, "*batch n"],
    spec: Spec = PRESETS["default"],
    *,
    xi: NoiseLike,
    rates: Float[ArrayLike, " atoms"],
    kernel: nn.Module | None = None,
    mask: masks.Mask = None,
    key: PRNGKeyArray | None = None,
    state: None = None,
    axis_name: Hashable | None = None,
) -> tuple[Float[Array, ""], Info]:
    """The normalised fourth add-one energy of a `PoissonFeatures` layer, averaged over the batch.

    Args:
        params: the layer's parameters, `{"kernel": those of its kernel module}`.
        batch: h, the layer's input.
        spec: the form of the penalty.
        xi: the layer's centred counts.
        rates: λ, the atoms' rates.
        kernel: the layer's kernel module. Without one, `batch` is the coefficients or the kernel.
        mask: true for the examples that count, over the leading axes of `batch`.
        key: draws the sampled atoms, and any dropout in `kernel`. Give every device the same one.
        state: unused.
        axis_name: the mapped axis over which the batch is split, if any.

    Returns:
        The unweighted penalty, and its diagnostics.
    """
    mean = functools.partial(masks.mean, mask=mask, axis_name=axis_name)
    if mask is not None:
        batch = jax.tree.map(lambda x: masks.fill(x, mask), batch)
    if kernel is None and params:
        raise ValueError("kernel is needed to turn params and batch into coefficients")
    outputs: Any = batch
    if kernel is not None:
        bound = kernel.bind({"params": params.get("kernel", {})})
        outputs = wrapped.call_copy(bound, key, {"train": False}, batch)
    a = spec.scale(outputs)
    if spec.energy == "exact":
        energy = mean(energies.energy(a, xi, rates))
    elif spec.energy == "expected":
        energy = mean(energies.expected_energy(a, rates))
    elif spec.energy == "moment":
        energy = mean(chaos.features(a, xi) ** 4)
    elif spec.energy == "none":
        energy = mean(jnp.zeros_like(a.values))
    elif key is None:
        raise ValueError("key is needed to sample atoms")
    elif spec.samples > a.atoms:
        raise ValueError(f"samples must be at most the {a.atoms} atoms, got {spec.samples}")
    else:
        weights = energies.importance(a, rates) if spec.importance else None
        energy = mean(
            energies.sampled_energy(
                a, xi, rates, key, spec.samples, weights=weights, axis_name=axis_name
            )
        )
    if spec.normalize:
        return energy, Info(energy, energy, None, state)

    features = chaos.features(a, xi)
    var = mean((features - mean(features)) ** 2)
    # A gradient through the denominator would reward heavy tails, which raise the variance.
    value = energy / (jax.lax.stop_gradient(var) ** 2 + EPS) + spec.variance_weight * (var - 1) ** 2
    if mask is not None:  # a batch of padding alone has no variance to hold at 1
        value = jnp.where(mean(jnp.ones_like(features)) > 0, value, 0)
    return value, Info(value, energy, var, state)
