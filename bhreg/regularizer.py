"""The Bohnenblust-Hille penalty on the coefficients of a polynomial layer, and its controls."""

import dataclasses
import functools
import math
import typing
from collections.abc import Hashable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from bhreg import ratio
from bhreg.basis import Basis
from bhreg.polynomial import as_coeffs

Form = Literal["expected", "probes", "supremum", "l2", "lp", "l1"]
LEFT_OUT: Any = object()  # unlike None, which says that this is the first call


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """The options of `penalty`.

    Attributes:
        form: "expected" is 2p/(2 − p)·log(‖c‖ₚ/‖c‖₂) + ridge·‖c‖₂², the log of the ratio when
            sup|P| is what probes find on average. "probes" is softplus(ratio − q·Khat)², with
            sup|P| the largest response to random phases. The controls are "supremum", the square
            of that response, and "l2", "lp" and "l1", which are Σ|c|², Σ|c|ᵖ and Σ|c|.
        exponent: p in "expected", or None for the 2m/(m + 1) that the other forms use.
        ridge: for "expected". The ratio ignores scale, so without a ridge ‖c‖ can grow freely.
        probes: R.
        validation_probes: R in `diagnostics`.
        constant: A_M in Khat.
        safety: q, a multiplier on Khat.
        moving_max: ρ, the decay of a moving maximum of the probes' response, or None for none.
        every: K. The penalty is computed on every K-th call, and is 0 on the others.
    """

    form: Form = "expected"
    exponent: float | None = 0.5
    ridge: float = 0.5
    probes: int = 64
    validation_probes: int = 1024
    constant: float = 2.0
    safety: float = 1.0
    moving_max: float | None = None
    every: int = 1

    def __post_init__(self) -> None:
        if self.form not in typing.get_args(Form):
            raise ValueError(f"form must be one of {typing.get_args(Form)}, got {self.form!r}")
        for name in ("ridge", "probes", "validation_probes", "constant", "safety", "every"):
            if not (least := int(name != "ridge")) <= (value := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} must be finite and at least {least}, got {value}")
        if self.exponent is not None and not 0 < self.exponent < 2:
            raise ValueError(f"exponent must be above 0 and below 2, got {self.exponent}")
        if self.moving_max is not None and not (self.draws_probes and 0 <= self.moving_max <= 1):
            raise ValueError("moving_max must be between 0 and 1, in a form that draws probes")

    @property
    def draws_probes(self) -> bool:
        return self.form in ("probes", "supremum")


PRESETS = {"default": Spec(), "specified": Spec(form="probes")}


class State(NamedTuple):
    """What `moving_max` and `every` carry from call to call.

    Attributes:
        calls: how many calls there have been, modulo `every`.
        peak: the moving maximum of sup|P|/‖c‖₂.
        latest: the first three fields of `Info`, on the last call that was not skipped.
    """

    calls: Int[Array, ""]
    peak: Float[Array, "*outputs"]
    latest: Float[Array, "3"]


class Info(NamedTuple):
    """Diagnostics, averaged over the layer's outputs. A skipped call repeats the last measures.

    Attributes:
        penalty: the value returned, which is 0 on a skipped call.
        ratio: ‖c‖ₚ over the probes' supremum, or over its expectation ‖c‖₂·√H_R without probes.
        effective_terms: (‖c‖ₚ/‖c‖₂)^2m, which is k for k equal coefficients.
        state: the `state` of the next call.
    """

    penalty: Float[Array, ""]
    ratio: Float[Array, ""]
    effective_terms: Float[Array, ""]
    state: State


@functools.partial(jax.jit, static_argnames=("spec", "axis_name"))
def penalty(
    params: Mapping[str, ArrayLike],
    batch: Float[ArrayLike, "*batch n"] | None,
    spec: Spec = PRESETS["default"],
    *,
    basis: Basis,
    key: PRNGKeyArray | None = None,
    state: State | None = LEFT_OUT,
    mask: Bool[ArrayLike, "*batch"] | None = None,
    axis_name: Hashable | None = None,
) -> tuple[Float[Array, ""], Info]:
    """The penalty of a `Polynomial` layer, averaged over its outputs.

    Args:
        params: the layer's parameters, `{"coeffs": [terms] or [terms, outputs]}`.
        batch: the layer's input. The penalty depends on the coefficients alone.
        spec: the form of the penalty.
        basis: the layer's monomials.
        key: draws the probes. Give every device the same one.
        state: `info.state` of the last call, or None at the start. `every` and `moving_max`
            need it.
        mask, axis_name: unused, since nothing is averaged over the batch.

    Returns:
        The unweighted penalty, and its diagnostics.
    """
    if state is LEFT_OUT and (spec.every > 1 or spec.moving_max is not None):
        raise ValueError(
            "every and moving_max need state: pass state=None on the first call, and "
            "state=info.state on each later one"
        )
    coeffs = as_coeffs(params["coeffs"], basis)
    zeros = jnp.zeros_like(coeffs[0].real)  # from coeffs, to vary as they do under `shard_map`
    if state is None or state is LEFT_OUT:
        state = State(jnp.int32(0), zeros, jnp.full(3, zeros.sum()))
    measure = functools.partial(_measure, coeffs, state.peak, spec, basis, key)
    if spec.every == 1:
        value, peak, latest = measure()
    else:
        # Recomputed for the gradient: otherwise a skipped call would still fill in its residuals.
        skipped = (zeros.sum(), state.peak, state.latest)
        value, peak, latest = jax.lax.cond(
            state.calls == 0, jax.checkpoint(measure), lambda: skipped
        )
    state = State((state.calls + 1) % spec.every, peak, latest)
    return value, Info(jax.lax.stop_gradient(value), latest[1], latest[2], state)


def _measure(
    coeffs: Array, peak: Array, spec: Spec, basis: Basis, key: PRNGKeyArray | None
) -> tuple[Array, Array, Array]:
    unit, scale = ratio.rescale(coeffs)
    norm, p = ratio.norm(unit, 2), ratio.exponent(basis.degree)
    if not spec.draws_probes:
        supremum = norm * jnp.sqrt(jax.scipy.special.digamma(spec.probes + 1.0) + jnp.euler_gamma)
    elif key is None:
        raise ValueError("key is needed to draw the probes")
    else:
        supremum = ratio.probe_supremum(unit, ratio.random_angles(key, spec.probes, basis), basis)
    if spec.moving_max is not None:
        # Kept relative to ‖c‖₂, so that the denominator has a gradient on every call.
        share = jax.lax.stop_gradient(supremum / (norm + ratio.EPS))
        peak = jnp.maximum(spec.moving_max * peak, share)
        supremum = peak * norm
    ratios = ratio.ratio_of(unit, supremum, basis)

    match spec.form:
        case "expected":
            value = ratio.entropy(unit, spec.exponent or p)
            value += spec.ridge * (jnp.abs(coeffs) ** 2).sum(0) if spec.ridge else 0
        case "probes":
            value = ratio.excess(ratios, basis, spec.constant, spec.safety)
        case "supremum":
            value = (scale * supremum) ** 2
        case name:  # the gradient of `abs` is 1 at 0, which would move a pruned term
            sizes = jnp.where(coeffs == 0, 0, jnp.abs(coeffs))
            value = (sizes ** {"l2": 2, "lp": p, "l1": 1}[name]).sum(0)
    figures = value, ratios, ratio.effective_terms(unit, basis.degree)
    return value.mean(), peak, jax.lax.stop_gradient(jnp.stack([x.mean() for x in figures]))
