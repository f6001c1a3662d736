"""The Bohnenblust-Hille penalty on the coefficients of a polynomial layer."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Mapping
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from bhreg.basis import Basis
from bhreg.polynomial import as_coeffs
from bhreg.ratio import EPS, coefficient_norm, excess, probe_supremum, rescale, root


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """The options of `penalty`.

    Attributes:
        supremum: how sup|P| is estimated. "probes" takes the largest response to random phases,
            and penalises softplus(ratio − q·Khat)². "expected" takes ‖c‖₂·√H_R, what R probes find
            on average on dense coefficients, and penalises 2m·log(‖c‖ₚ/‖c‖₂).
        ridge: the weight of ‖c‖₂². The ratio ignores scale, so without it ‖c‖ can grow freely.
        probes: R.
        constant: A_M in Khat.
        safety: q, a multiplier on Khat.
    """

    supremum: Literal["expected", "probes"] = "expected"
    ridge: float = 1.0
    probes: int = 64
    constant: float = 2.0
    safety: float = 1.0

    def __post_init__(self) -> None:
        if self.supremum not in ("expected", "probes"):
            raise ValueError(f"supremum must be 'expected' or 'probes', got {self.supremum!r}")
        for name, least in {"ridge": 0, "probes": 1, "constant": 1, "safety": 1}.items():
            if not least <= (value := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} must be finite and at least {least}, got {value}")


PRESETS = {"default": Spec(), "specified": Spec(supremum="probes", ridge=0.0)}


class Info(NamedTuple):
    """Diagnostics, averaged over the layer's outputs.

    Attributes:
        ratio: ‖c‖ₚ over the estimated supremum.
        effective_terms: (‖c‖ₚ/‖c‖₂)^2m, which is k for k equal coefficients.
        norm: ‖c‖₂.
        state: the `state` of the next call.
    """

    ratio: Float[Array, ""]
    effective_terms: Float[Array, ""]
    norm: Float[Array, ""]
    state: None


@functools.partial(jax.jit, static_argnames=("spec", "axis_name"))
def penalty(
    params: Mapping[str, ArrayLike],
    batch: Float[ArrayLike, "*batch n"],
    spec: Spec = PRESETS["default"],
    *,
    basis: Basis,
    key: PRNGKeyArray | None = None,
    state: None = None,
    axis_name: Hashable | None = None,
) -> tuple[Float[Array, ""], Info]:
    """The penalty of a `Polynomial` layer, averaged over its outputs.

    Args:
        params: the layer's parameters, `{"coeffs": [terms] or [terms, outputs]}`.
        batch: the layer's input. The penalty depends on the coefficients alone.
        spec: the form of the penalty.
        basis: the layer's monomials.
        key: draws the probes. Give every device the same one.
        state: `info.state` of the last call, or None at the start.
        axis_name: unused, since nothing is averaged over the batch.

    Returns:
        The unweighted penalty, and its diagnostics.
    """
    coeffs = as_coeffs(params["coeffs"], basis)
    unit = rescale(coeffs)
    norm_p, norm_2 = coefficient_norm(unit, basis.degree), root((unit**2).sum(0), 2)
    # A Rényi entropy of c²: the log of a count of terms, so one weight suits every degree.
    entropy = 2 * basis.degree * (jnp.log(norm_p + EPS) - jnp.log(norm_2 + EPS))
    if spec.supremum == "expected":
        harmonic = jax.scipy.special.digamma(spec.probes + 1.0) + jnp.euler_gamma
        ratio, value = norm_p / (norm_2 * jnp.sqrt(harmonic) + EPS), entropy
    else:
        if key is None:
            raise ValueError("key is needed to draw the probes")
        angles = jax.random.uniform(key, (spec.probes, basis.n), unit.dtype, maxval=2 * math.pi)
        ratio = norm_p / (probe_supremum(unit, angles, basis) + EPS)
        value = excess(ratio, basis, spec.constant, spec.safety)
    squares = (coeffs**2).sum(0)
    if spec.ridge:
        value += spec.ridge * squares
    return value.mean(), Info(ratio.mean(), jnp.exp(entropy).mean(), root(squares, 2).mean(), state)
