"""The atoms' rates, and the Poisson counts that are drawn once from them."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from poissonrf.arrays import as_float, as_rates, check_positive, is_positive, like

MAX_RATE = 1e4  # past this, the float32 rejection test in JAX's sampler loses its accuracy


def rates_for(atoms: int, active: float, *, spread: float = 1.0) -> tuple[float, ...]:
    """Rates λ at which `active` = Σ(1 − exp(−λⱼ)) atoms are expected to have a count above 0.

    They rise in equal ratios, and the last is `spread` times the first.
    """
    if not 0 < active < atoms:
        raise ValueError(f"active must be above 0 and below the {atoms} atoms, got {active}")
    if not 1 <= spread < np.inf:
        raise ValueError(f"spread must be finite and at least 1, got {spread}")
    shape = -np.log1p(-float(active) / atoms) * np.geomspace(1, spread, atoms)
    if spread == 1:  # exact as it is, and SciPy loads its solvers only when they are used
        return tuple(shape.tolist())
    scale = scipy.optimize.brentq(lambda s: active + np.expm1(-s * shape).sum(), 0, 2, xtol=1e-300)
    return tuple((scale * shape).tolist())


def sample_counts(
    key: PRNGKeyArray, rates: Float[ArrayLike, " atoms"], features: int
) -> Int[Array, "features atoms"]:
    """Independent counts Nⱼ ~ Poisson(λⱼ) for each feature.

    A traced rate that would be refused gives counts of −1, which `center` turns into NaN.
    """
    check_positive("rates", rates, MAX_RATE)
    rates = as_float(rates)
    if rates.ndim != 1:
        raise ValueError(f"rates must have shape [atoms], got {rates.shape}")
    if features < 1:
        raise ValueError(f"features must be at least 1, got {features}")
    allowed = is_positive(rates, MAX_RATE)
    rates = jnp.where(allowed, rates, 1)
    # JAX's sampler takes threefry keys only, and TPUs usually use rbg keys. Under `shard_map` it
    # also needs the key and the rates to vary over the same axes, so each adds 0 times the other.
    bits = jax.random.bits(key, (2,), jnp.uint32) + 0 * rates[0].astype(jnp.uint32)
    threefry = jax.random.wrap_key_data(bits, impl="threefry2x32")
    counts = jax.random.poisson(threefry, rates[None] + 0 * bits[0], (features, len(rates)))
    return jnp.where(allowed[None], counts, -1)


def center(
    counts: Int[ArrayLike, "features atoms"], rates: Float[ArrayLike, " atoms"]
) -> Float[Array, "features atoms"]:
    """ξⱼ = (Nⱼ − λⱼ)/√λⱼ, which has mean 0 and variance 1."""
    counts = as_float(counts)
    rates = like(as_rates(rates, counts.shape[-1]), counts)
    return jnp.where(counts < 0, jnp.nan, counts - rates) / jnp.sqrt(rates)


def uncenter(xi: Float[Array, "features atoms"], rates: Array) -> Int[Array, "features atoms"]:
    """The counts that `center` turned into `xi`."""
    return jnp.round(xi * jnp.sqrt(rates)[None] + rates[None]).astype(jnp.int32)
