"""How far Poisson features are from their Gaussian control."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from poissonrf import chaos, energies, masks
from poissonrf.arrays import as_float, as_rates
from poissonrf.atoms import uncenter
from poissonrf.kernels import Kernel, KernelLike, as_kernel
from poissonrf.noise import NoiseLike, as_noise, dense

EXAMPLES_AT_ONCE = 64


def diagnostics(
    a: KernelLike,
    xi: NoiseLike,
    rates: Float[ArrayLike, " atoms"],
    key: PRNGKeyArray,
    *,
    counts: bool = True,
    mask: masks.Mask = None,
) -> dict[str, Float[Array, ""]]:
    """Statistics of the features of a batch; docs/poissonrf.md lists them.

    Args:
        a: the coefficients or the kernel.
        xi: the noise.
        rates: λ.
        key: draws the Gaussian controls.
        counts: whether `xi` is centred counts, and so has active atoms to describe.
        mask: true for the examples that count, over the leading axes of `a`.
    """
    kernel = as_kernel(a)
    xi, rates = as_noise(xi, kernel.atoms), as_rates(rates, kernel.atoms)
    counted = masks.broadcast(True if mask is None else mask, kernel.batch_shape).ravel()
    rows = jax.lax.collapse(kernel.values, 0, len(kernel.batch_shape))
    kernel = kernel.replace(values=masks.fill(rows, counted))
    controls = jax.random.normal(key, (2, *dense(xi).shape))

    def example(kernel: Kernel) -> tuple[list[Array], dict[str, Array]]:
        unit = chaos.normalize(kernel)
        values = {"energy": energies.energy(unit, xi, rates)}
        if kernel.order == 2:
            expected = energies.expected_energy(unit, rates)
            values["energy_over_floor"] = expected / energies.energy_floor(rates)
        return [chaos.features(kernel, noise) for noise in (xi, *controls)], values

    features, values = jax.lax.map(example, kernel, batch_size=EXAMPLES_AT_ONCE)
    # Zeros added to both sides change a Wasserstein distance only by the share that they take.
    outputs, control, other = (jnp.where(counted[:, None], f, 0) for f in features)
    share = jnp.maximum(counted.sum(dtype=outputs.dtype), 1) / len(counted)
    values = {name: masks.mean(value, counted) for name, value in values.items()} | {
        "kurtosis": _kurtosis(outputs, counted),
        "wasserstein": wasserstein(outputs, control) / share,
        "wasserstein_floor": wasserstein(other, control) / share,
    }
    if counts:
        drawn = uncenter(dense(xi), rates).astype(jnp.uint32)
        # Equal rows get equal hashes; different ones collide about once in 2³² pairs.
        hashes = jnp.sort((drawn * jax.random.bits(key, (1, kernel.atoms), jnp.uint32)).sum(1))
        values["active_atoms"] = (drawn > 0).sum(1).mean()
        values["distinct_features"] = (1 + (hashes[1:] != hashes[:-1]).sum()) / len(hashes)
    return values


def kurtosis(x: Float[ArrayLike, "..."]) -> Float[Array, ""]:
    """The fourth central moment of all the entries over their variance squared: 3 if Gaussian."""
    return _kurtosis(_near_zero(x)[0], True)


def wasserstein(x: Float[ArrayLike, "..."], y: Float[ArrayLike, "..."]) -> Float[Array, ""]:
    """The 1-Wasserstein distance between the entries of two arrays of equal size."""
    x, y = (jnp.sort(entries.ravel(), stable=False) for entries in _near_zero(x, y))
    if len(x) != len(y):
        raise ValueError(f"x and y must have equal sizes, got {len(x)} and {len(y)}")
    return jnp.abs(x - y).mean()


def _kurtosis(x: Array, mask: ArrayLike) -> Float[Array, ""]:
    for _ in range(2):  # the second pass removes the rounding error of a large mean
        x = jnp.where(masks.broadcast(mask, x.shape), x - masks.mean(x, mask), 0)
    largest = jax.lax.stop_gradient(jnp.abs(x).max())
    squares = (x / jnp.where(largest > 0, largest, 1)) ** 2
    return masks.mean(squares**2, mask) / jnp.where(largest > 0, masks.mean(squares, mask), 1) ** 2


def _near_zero(*arrays: ArrayLike) -> list[Array]:
    """The arrays as floats, less a shared origin if they are on the host.

    NumPy's 64 bits can hold differences that a large mean would round away in float32.
    """
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arrays)):
        return [as_float(x) for x in arrays]
    exact = [np.asarray(x, float) for x in arrays]
    return [jnp.asarray(x - np.median(exact[0])) for x in exact]
