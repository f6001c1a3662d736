"""How far Poisson features are from their Gaussian control."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from poissonrf import chaos, energies
from poissonrf.arrays import as_rates
from poissonrf.atoms import uncenter
from poissonrf.kernels import KernelLike, as_kernel
from poissonrf.noise import NoiseLike, as_noise, dense

EXAMPLES_AT_ONCE = 64


def diagnostics(
    a: KernelLike,
    xi: NoiseLike,
    rates: Float[ArrayLike, " atoms"],
    key: PRNGKeyArray,
    *,
    counts: bool = True,
) -> dict[str, Float[Array, ""]]:
    """Statistics of the features of a batch; docs/poissonrf.md lists them.

    Args:
        a: the coefficients or the kernel, with one batch axis.
        xi: the noise.
        rates: λ.
        key: draws the Gaussian controls.
        counts: whether `xi` is centred counts, and so has active atoms to describe.
    """
    kernel = as_kernel(a)
    xi, rates = as_noise(xi, kernel.atoms), as_rates(rates, kernel.atoms)
    outputs = chaos.features(kernel, xi)
    controls = [chaos.features(kernel, z) for z in jax.random.normal(key, (2, *dense(xi).shape))]
    unit = chaos.normalize(kernel)
    energy = jax.lax.map(lambda k: energies.energy(k, xi, rates), unit, batch_size=EXAMPLES_AT_ONCE)
    values = {
        "energy": energy.mean(),
        "kurtosis": kurtosis(outputs),
        "wasserstein": wasserstein(outputs, controls[0]),
        "wasserstein_floor": wasserstein(controls[1], controls[0]),
    }
    if kernel.order == 2:
        expected = energies.expected_energy(unit, rates).mean()
        values["energy_over_floor"] = expected / energies.energy_floor(rates)
    if counts:
        drawn = uncenter(dense(xi), rates).astype(jnp.uint32)
        # Equal rows get equal hashes; different ones collide about once in 2³² pairs.
        hashes = jnp.sort((drawn * jax.random.bits(key, (1, kernel.atoms), jnp.uint32)).sum(1))
        values["active_atoms"] = (drawn > 0).sum(1).mean()
        values["distinct_features"] = (1 + (hashes[1:] != hashes[:-1]).sum()) / len(hashes)
    return values


def kurtosis(x: Float[ArrayLike, "..."]) -> Float[Array, ""]:
    """The fourth central moment of all the entries over their variance squared: 3 if Gaussian."""
    x = jnp.asarray(x)
    spread = x.std()
    return (((x - x.mean()) / jnp.where(spread > 0, spread, 1)) ** 4).mean()


def wasserstein(x: Float[ArrayLike, "..."], y: Float[ArrayLike, "..."]) -> Float[Array, ""]:
    """The 1-Wasserstein distance between the entries of two arrays of equal size."""
    return jnp.abs(
        jnp.sort(jnp.ravel(x), stable=False) - jnp.sort(jnp.ravel(y), stable=False)
    ).mean()
