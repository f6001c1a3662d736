"""Modules that turn an input h into a kernel. Inputs of unit variance start with Var F near 1.

The kernel is in at least float32. `param_dtype` is that of the parameters, JAX's default if None.
"""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from poissonrf.arrays import like, wide_product
from poissonrf.kernels import Full, LowRank, Product


class ProductKernel(nn.Module):
    """The product kernel of a(h) = Wh + b."""

    atoms: int
    order: int = 2
    param_dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, h: Float[Array, "*batch n"]) -> Product:
        squares = math.factorial(self.order) ** (-1 / self.order)  # Var F ≈ q!·(Σa²)^q
        return Product(_affine(self, h, self.atoms, squares / self.atoms), self.order)


class LowRankKernel(nn.Module):
    """`rank` product kernels, with signs that alternate from +1."""

    atoms: int
    rank: int = 4
    param_dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, h: Float[Array, "*batch n"]) -> LowRank:
        a = _affine(self, h, self.rank * self.atoms, (2 * self.rank) ** -0.5 / self.atoms)
        signs = tuple((-1.0) ** factor for factor in range(self.rank))
        return LowRank(a.reshape(*a.shape[:-1], self.rank, self.atoms), signs)


class FullKernel(nn.Module):
    """Kⱼₖ = Wⱼₖaⱼ(h)aₖ(h), with one learned Wⱼₖ for each pair of atoms."""

    atoms: int
    param_dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, h: Float[Array, "*batch n"]) -> Full:
        a = _affine(self, h, self.atoms, 2**-0.5 / self.atoms)
        shape = 1, math.comb(self.atoms, 2)
        pairs = self.param("pairs", nn.initializers.normal(1), shape, self.param_dtype)
        upper = jnp.zeros((self.atoms, self.atoms), pairs.dtype)
        upper = upper.at[jnp.triu_indices(self.atoms, 1)].set(pairs[0], unique_indices=True)
        products = a[..., :, None] * a[..., None, :]
        return Full(like(upper + upper.T, products) * products)


def _affine(module: nn.Module, h: Array, width: int, variance: float) -> Array:
    init = nn.initializers.variance_scaling(variance, "fan_in", "normal")
    a = wide_product(h, module.param("weights", init, (h.shape[-1], width), module.param_dtype))
    return a + like(module.param("bias", nn.initializers.zeros, (width,), module.param_dtype), a)
