"""Checks the arrays that the formulas share, and widens them to at least float32."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float


def as_float(x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def as_coefficients(a: ArrayLike) -> Float[Array, "*batch atoms"]:
    a = as_float(a)
    if not a.ndim or not a.shape[-1]:
        raise ValueError(f"a must have shape [..., atoms], got {a.shape}")
    return a


def as_noise(xi: ArrayLike, a: Array) -> Float[Array, "features atoms"]:
    xi = as_float(xi)
    if xi.shape[1:] != a.shape[-1:]:
        raise ValueError(f"xi must have shape [features, {a.shape[-1]}], got {xi.shape}")
    return xi


def as_rates(rates: ArrayLike, like: Array) -> Float[Array, "*ones atoms"]:
    """The rates, with as many axes as `like`, whose last axis is the atoms."""
    check_rates(rates)
    rates = as_float(rates)
    if rates.shape != like.shape[-1:]:
        raise ValueError(f"rates must have shape [{like.shape[-1]}], got {rates.shape}")
    return jnp.expand_dims(rates, range(like.ndim - 1))


def check_rates(rates: ArrayLike, largest: float = np.inf) -> None:
    """Refuses rates outside (0, largest]. Under `jit` their values cannot be seen."""
    if isinstance(rates, jax.core.Tracer):
        return
    rates = np.asarray(rates)
    wrong = rates[~(np.isfinite(rates) & (rates > 0) & (rates <= largest))]
    if wrong.size:
        limit = "finite" if largest == np.inf else f"at most {largest:g}"
        raise ValueError(f"rates must be positive and {limit}, got {wrong[0]}")
