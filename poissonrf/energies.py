"""The fourth add-one energy, E₄ = Σᵣ λᵣ|DᵣF|⁴. `a` and `order` are as in `poissonrf.chaos`."""

import math
from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from poissonrf import sampling
from poissonrf.arrays import as_rates, like
from poissonrf.chaos import add_one, normalize
from poissonrf.kernels import Kernel, KernelLike, Product, as_kernel
from poissonrf.noise import NoiseLike, as_noise

Rates = Float[ArrayLike, " atoms"]
UNIFORM_SHARE = 0.1  # of the importance, so that no atom's weight 1/pᵣ is huge


def energy(
    a: KernelLike, xi: NoiseLike, rates: Rates, *, order: int | None = None
) -> Float[Array, "*batch"]:
    """E₄ over all atoms at the frozen counts, averaged over the features."""
    kernel = as_kernel(a, order)
    return kernel.energy(as_noise(xi, kernel.atoms), as_rates(rates, kernel.atoms))


def expected_energy(a: KernelLike, rates: Rates) -> Float[Array, "*batch"]:
    """The mean of E₄ over the counts, at order 2: Σᵣ (16/λᵣ)·[3(ΣₖKᵣₖ²)² + ΣₖKᵣₖ⁴/λₖ]."""
    kernel = as_kernel(a)
    if kernel.order != 2:
        raise ValueError(f"the expected energy needs order 2, but the kernel's is {kernel.order}")
    return _expected_by_atom(kernel, as_rates(rates, kernel.atoms)).sum(-1)


def energy_floor(rates: Rates) -> Float[Array, ""]:
    """12/Λ + 4/(Λ² − Σλ²), with Λ = Σλ: a lower bound on `expected_energy` over Var²."""
    rates = as_rates(rates, jnp.size(jnp.asarray(rates)))
    return 12 / rates.sum() + 8 / Product(jnp.sqrt(rates)).variance()


def importance(
    a: KernelLike, rates: Rates, *, order: int | None = None
) -> Float[Array, "*batch atoms"]:
    """Weights for `sampled_energy`: mostly each atom's expected energy, or aᵣ⁴/λᵣ off order 2."""
    kernel = jax.lax.stop_gradient(normalize(a, order=order))  # or its eighth powers overflow
    rates = as_rates(rates, kernel.atoms)
    if kernel.order == 2:
        shares = _expected_by_atom(kernel, rates)
    else:
        shares = kernel.values**4 / like(rates, kernel.values)
    mean = shares.mean(-1, keepdims=True)
    return (1 - UNIFORM_SHARE) * shares / jnp.where(mean > 0, mean, 1) + UNIFORM_SHARE


def sampled_energy(
    a: KernelLike,
    xi: NoiseLike,
    rates: Rates,
    key: PRNGKeyArray,
    size: int,
    *,
    weights: Float[ArrayLike, "*#batch atoms"] | None = None,
    order: int | None = None,
    axis_name: Hashable | None = None,
) -> Float[Array, "*batch"]:
    """Σ_{r∈S} λᵣ|DᵣF|⁴/pᵣ: an unbiased estimate of `energy` from `size` atoms an example.

    Args:
        a: the coefficients or the kernel.
        xi: the centred counts.
        rates: λ.
        key: draws S for each example.
        size: the number of atoms in S.
        weights: positive; the inclusion probabilities pᵣ follow them, up to 1. None is uniform.
        order: of the product kernel.
        axis_name: the mapped axis that splits the last batch axis. With it, an example draws the
            same atoms on any number of devices.
    """
    kernel = as_kernel(a, order)
    rates, batch = as_rates(rates, kernel.atoms), kernel.batch_shape
    if not 1 <= size <= kernel.atoms:
        raise ValueError(f"size must be between 1 and the {kernel.atoms} atoms, got {size}")
    chances = sampling.inclusion_probabilities(weights, kernel.atoms, size).astype(rates.dtype)

    def estimate(example: Kernel, chances: Array, index: Array) -> Array:
        atoms = sampling.systematic(jax.random.fold_in(key, index), chances, size)
        powers = (add_one(example, xi, rates, atoms).T ** 4).mean(1)
        return (rates[atoms] * powers / chances[atoms]).sum()

    # Numbered with the split axis outermost, so that each device holds one run of numbers.
    indices = jnp.arange(math.prod(batch)).reshape(batch[::-1]).T
    if axis_name is not None:
        indices += jax.lax.axis_index(axis_name) * indices.size
    for _ in batch:
        estimate = jax.vmap(estimate)
    return estimate(kernel, jnp.broadcast_to(chances, (*batch, kernel.atoms)), indices)


def _expected_by_atom(kernel: Kernel, rates: Array) -> Float[Array, "*batch atoms"]:
    moments = 3 * kernel.row_sums(2, jnp.ones_like(rates)) ** 2 + kernel.row_sums(4, 1 / rates)
    return 16 * moments / like(rates, moments)
