"""The atoms' rates, and the Poisson counts that are drawn once from them."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from poissonrf.arrays import as_float, as_rates, check_rates

MAX_RATE = 1e4  # past this, the float32 rejection test in JAX's sampler loses its accuracy


def equal_rates(atoms: int, active: float) -> tuple[float, ...]:
    """Equal rates λ at which `active` = Σ(1 − exp(−λ)) of the atoms are expected to be non-zero."""
    if not 0 < active < atoms:
        raise ValueError(f"active must be above 0 and below the {atoms} atoms, got {active}")
    return (-math.log1p(-active / atoms),) * atoms


def sample_counts(
    key: PRNGKeyArray, rates: Float[ArrayLike, " atoms"], features: int
) -> Int[Array, "features atoms"]:
    """Independent counts Nⱼ ~ Poisson(λⱼ) for each feature."""
    check_rates(rates, MAX_RATE)
    rates = as_float(rates)
    if rates.ndim != 1:
        raise ValueError(f"rates must have shape [atoms], got {rates.shape}")
    if features < 1:
        raise ValueError(f"features must be at least 1, got {features}")
    # JAX's sampler takes threefry keys only, and TPUs usually use rbg keys.
    threefry = jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")
    return jax.random.poisson(threefry, rates[None], (features, len(rates)))


def center(
    counts: Int[ArrayLike, "features atoms"], rates: Float[ArrayLike, " atoms"]
) -> Float[Array, "features atoms"]:
    """ξⱼ = (Nⱼ − λⱼ)/√λⱼ, which has mean 0 and variance 1."""
    counts = as_float(counts)
    rates = as_rates(rates, counts)
    return (counts - rates) / jnp.sqrt(rates)
