"""Chaos features F = Σ_{j≠k} Kⱼₖξⱼξₖ, and their add-one differences.

In each function `a` is the coefficients of the product kernel Kⱼₖ = aⱼaₖ, whose `order` is 2 unless
told, or else any kernel of `poissonrf.kernels`. Gaussian noise for `xi` gives the Gaussian control.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from poissonrf.arrays import as_indices, as_rates, like
from poissonrf.kernels import Full, Kernel, KernelLike, as_kernel
from poissonrf.noise import NoiseLike, as_noise


def features(
    a: KernelLike, xi: NoiseLike, order: int | None = None
) -> Float[Array, "*batch features"]:
    """F, the sum of ∏ aⱼξⱼ over ordered tuples of distinct atoms, unnormalised."""
    kernel = as_kernel(a, order)
    return kernel.features(as_noise(xi, kernel.atoms))


def variance(a: KernelLike, *, order: int | None = None) -> Float[Array, "*batch"]:
    """Var F over the counts, exactly: 2ΣKⱼₖ² at order 2."""
    return as_kernel(a, order).variance()


def normalize(a: KernelLike, *, order: int | None = None) -> Kernel:
    """The kernel scaled to Var F = 1 for each example. Where F is always 0, it stays so."""
    kernel = as_kernel(a, order)
    axes = tuple(range(-len(kernel.axes), 0))
    largest = jax.lax.stop_gradient(jnp.abs(kernel.values).max(axes, keepdims=True))
    kernel = kernel.replace(values=kernel.values / jnp.where(largest > 0, largest, 1))
    var = jnp.expand_dims(kernel.variance(), axes)
    degree = 1 if isinstance(kernel, Full) else kernel.order  # of F in the values
    return kernel.replace(values=kernel.values * jnp.where(var > 0, var, 1) ** (-0.5 / degree))


def add_one(
    a: KernelLike,
    xi: NoiseLike,
    rates: Float[ArrayLike, " atoms"],
    atoms: Int[ArrayLike, " chosen"],
    *,
    order: int | None = None,
) -> Float[Array, "*batch features chosen"]:
    """DᵣF, the change in F when the count of atom r rises by one: 2(Kξ)ᵣ/√λᵣ at order 2."""
    kernel = as_kernel(a, order)
    atoms = as_indices(atoms, kernel.atoms)
    slopes = kernel.slopes(as_noise(xi, kernel.atoms), atoms).mT
    return slopes / like(jnp.sqrt(as_rates(rates, kernel.atoms)[atoms]), slopes)
