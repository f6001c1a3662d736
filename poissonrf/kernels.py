"""The kernels that features are built from. Each is a pytree with one array, batch axes first."""

import abc
import collections
import itertools
import math
from typing import ClassVar

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from poissonrf import product
from poissonrf.arrays import as_float, like
from poissonrf.noise import Noise, dense, project

SLOPES_AT_ONCE = 2**20
MATRIX_ATOMS = 512  # up to this many, a product with K is faster than going through its factors


class Kernel(flax.struct.PyTreeNode):
    """`values` has the batch axes, and then those named in `axes`. F is of `degree` in them."""

    values: Array
    axes: ClassVar[tuple[str, ...]]

    @property
    def order(self) -> int:
        return 2

    @property
    def degree(self) -> int:
        return self.order

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.values.shape[: -len(self.axes)]

    @property
    def example_shape(self) -> tuple[int, ...]:
        return self.values.shape[-len(self.axes) :]

    @property
    def atoms(self) -> int:
        return self.values.shape[-1]

    @abc.abstractmethod
    def problem(self) -> str | None:
        """What is wrong with this kernel's shape, if anything."""

    @abc.abstractmethod
    def features(self, xi: Noise) -> Float[Array, "*batch features"]: ...

    @abc.abstractmethod
    def slopes(
        self, xi: Noise, atoms: Int[Array, " chosen"]
    ) -> Float[Array, "*batch features chosen"]:
        """∂F/∂ξᵣ. F is linear in each ξᵣ, so this is √λᵣ·DᵣF exactly."""

    @abc.abstractmethod
    def row_sums(self, power: int, weights: Array) -> Float[Array, "*batch atoms"]:
        """Σ_{k≠r} Kᵣₖ^power·weightsₖ for each r, at order 2."""

    def variance(self) -> Float[Array, "*batch"]:
        return 2 * self.row_sums(2, jnp.ones(self.atoms, self.values.dtype)).sum(-1)

    def energy(self, xi: Noise, rates: Array) -> Float[Array, "*batch"]:
        """A few examples at a time, and again for the gradient, since each has F·m slopes."""

        def example(values: Array) -> Array:
            slopes = self.replace(values=values).slopes(xi, jnp.arange(self.atoms))
            return ((slopes.T**4).mean(1) / rates).sum()

        values = self.values.reshape(-1, *self.example_shape)
        rows = max(SLOPES_AT_ONCE // dense(xi).size, 1)
        energies = jax.lax.map(jax.checkpoint(example), values, batch_size=rows)
        return energies.reshape(self.batch_shape)


class Product(Kernel):
    """Kⱼₖ = aⱼaₖ, or its like over q distinct atoms. `values` is a."""

    axes = ("atoms",)
    q: int = flax.struct.field(pytree_node=False, default=2)

    @property
    def order(self) -> int:
        return self.q

    def problem(self) -> str | None:
        if 1 <= self.order <= self.atoms:
            return None
        return f"order must be between 1 and the {self.atoms} atoms, got {self.order}"

    def features(self, xi: Noise) -> Array:
        return product.features(self.values, xi, self.order)

    def slopes(self, xi: Noise, atoms: Array) -> Array:
        if self.order == 2:
            return product.slopes(self.values, xi, atoms)

        def example(a: Array) -> Array:  # one reverse pass gives every atom, and subtracts nothing
            noise = dense(xi) + jnp.zeros_like(a)[None]
            return jax.grad(lambda xi: product.features(a, xi, self.order).sum())(noise)[:, atoms]

        return jnp.vectorize(example, signature="(m)->(f,s)")(self.values)

    def row_sums(self, power: int, weights: Array) -> Array:
        powers = self.values**power
        return powers * product.sum_of_others(powers * like(weights, powers))

    def variance(self) -> Array:
        if self.order == 2:
            return super().variance()
        sums = product.features(
            self.values**2, jnp.ones((1, self.atoms), self.values.dtype), self.order
        )
        return math.factorial(self.order) * sums[..., 0]

    def energy(self, xi: Noise, rates: Array) -> Array:
        return (
            product.energy(self.values, xi, rates) if self.order == 2 else super().energy(xi, rates)
        )


class Full(Kernel):
    """Any K. Only its symmetric part off the diagonal counts, as in F = Σ_{j≠k} Kⱼₖξⱼξₖ."""

    axes = ("atoms", "atoms")

    @property
    def degree(self) -> int:
        return 1

    def problem(self) -> str | None:
        is_square = self.values.shape[-2] == self.atoms
        return None if is_square else f"a Full kernel must be square, got {self.values.shape}"

    def matrix(self) -> Float[Array, "*batch atoms atoms"]:
        diagonal = like(jnp.eye(self.atoms, dtype=bool), self.values)
        return jnp.where(diagonal, 0, self.values + self.values.mT) / 2

    def features(self, xi: Noise) -> Array:
        j, k = np.triu_indices(self.atoms, 1)
        pairs = dense(xi)[:, j] * dense(xi)[:, k]
        return 2 * jnp.einsum("...p,fp->...f", self.matrix()[..., j, k], pairs, precision="highest")

    def slopes(self, xi: Noise, atoms: Array) -> Array:
        return 2 * project(self.matrix()[..., atoms, :], xi).mT

    def row_sums(self, power: int, weights: Array) -> Array:
        return (self.matrix() ** power * like(weights, self.values)).sum(-1)


class LowRank(Kernel):
    """K = Σₗ sₗaₗaₗᵀ less its diagonal. `values` holds the aₗ, and `signs` the sₗ."""

    axes = ("rank", "atoms")
    signs: tuple[float, ...] = flax.struct.field(pytree_node=False)

    def problem(self) -> str | None:
        if (rank := self.values.shape[-2]) == len(self.signs):
            return None
        return f"signs must have one entry for each of the {rank} factors, got {self.signs}"

    def features(self, xi: Noise) -> Array:
        return self._signed_sum(product.features(self.values, xi))

    def slopes(self, xi: Noise, atoms: Array) -> Array:
        if self.atoms <= min(MATRIX_ATOMS, 4 * len(atoms)):
            return self._full().slopes(xi, atoms)
        return self._signed_sum(product.slopes(self.values, xi, atoms))

    def row_sums(self, power: int, weights: Array) -> Array:
        """By the multinomial theorem, in O(atoms), unless building K is less work."""
        a, signs = self.values, np.array(self.signs, float)
        if math.comb(len(signs) + power - 1, power) > self.atoms:
            return self._full().row_sums(power, weights)
        terms = np.array(list(itertools.combinations_with_replacement(range(len(signs)), power)))
        repeats = [math.prod(map(math.factorial, collections.Counter(t).values())) for t in terms]
        scales = math.factorial(power) * signs[terms].prod(1) / repeats
        powers = math.prod(
            (a[..., factor, :] for factor in terms.T[1:]), start=a[..., terms[:, 0], :]
        )
        sums = powers * product.sum_of_others(powers * like(weights, powers))
        return jax.nn.relu((like(jnp.asarray(scales)[:, None], sums) * sums).sum(-2))

    def _full(self) -> Full:
        a, signs = self.values, np.array(self.signs, self.values.dtype)
        return Full(jnp.einsum("l,...lj,...lk->...jk", signs, a, a, precision="highest"))

    def _signed_sum(self, x: Array) -> Array:
        terms = zip(self.signs, jnp.moveaxis(x, len(self.batch_shape), 0), strict=True)
        return jnp.asarray(sum(sign * term for sign, term in terms))


KernelLike = Float[ArrayLike, "*batch atoms"] | Kernel


def as_kernel(a: KernelLike, order: int | None = None) -> Kernel:
    """Checks a kernel, or makes the product kernel of coefficients `a`."""
    kernel = a if isinstance(a, Kernel) else Product(as_float(a), 2 if order is None else order)
    kernel = jax.tree.map(as_float, kernel)
    if kernel.values.ndim < len(kernel.axes):
        raise ValueError(
            f"a must have shape [..., {', '.join(kernel.axes)}], got {kernel.values.shape}"
        )
    if order not in (None, kernel.order):
        raise ValueError(f"order is {order}, but the kernel's is {kernel.order}")
    if problem := kernel.problem():
        raise ValueError(problem)
    return kernel
