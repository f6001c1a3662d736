"""The kernels that features are built from. Each is a pytree with one array, batch axes first."""

import abc
import collections
import itertools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from poissonrf import devices, product
from poissonrf.arrays import as_float, like
from poissonrf.noise import Noise, dense, project
from poissonrf.product import Atoms


class Kernel(flax.struct.PyTreeNode):
    """`values` has the batch axes, and then those named in `axes`."""

    values: Array
    axes: ClassVar[tuple[str, ...]]

    @property
    def order(self) -> int:
        return 2

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.values.shape[: -len(self.axes)]

    @property
    def atoms(self) -> int:
        return self.values.shape[-1]

    @abc.abstractmethod
    def problem(self) -> str | None:
        """What is wrong with this kernel's shape, if anything."""

    @abc.abstractmethod
    def features(self, xi: Noise) -> Float[Array, "*batch features"]: ...

    @abc.abstractmethod
    def slopes(self, xi: Noise, atoms: Atoms) -> Float[Array, "*batch chosen features"]:
        """∂F/∂ξᵣ. F is linear in each ξᵣ, so this is √λᵣ·DᵣF exactly."""

    @abc.abstractmethod
    def row_sums(self, power: int, weights: Array) -> Float[Array, "*batch atoms"]:
        """Σ_{k≠r} Kᵣₖ^power·weightsₖ for each r, at order 2."""

    def variance(self) -> Float[Array, "*batch"]:
        return 2 * self.row_sums(2, jnp.ones(self.atoms, self.values.dtype)).sum(-1)

    def energy(self, xi: Noise, rates: Array) -> Float[Array, "*batch"]:
        def slopes(values: Array, rows: Array) -> Array:
            return self.replace(values=values).slopes(rows.T, slice(None))

        return self._energy(slopes, self.values, xi, rates)

    def _energy(self, slopes: Callable, parts: Any, xi: Noise, rates: Array) -> Array:
        """From `slopes(an example's parts, ξᵀ)`, a few examples at a time, since each has F·m."""
        rows = jax.lax.optimization_barrier(dense(xi).T)  # or each chunk would transpose it
        energies = jax.lax.map(
            jax.checkpoint(lambda example: ((slopes(example, rows) ** 4).mean(1) / rates).sum()),
            jax.tree.map(lambda x: jax.lax.collapse(x, 0, len(self.batch_shape)), parts),
            batch_size=max(devices.tuning().held // rows.size, 1),
        )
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

    def slopes(self, xi: Noise, atoms: Atoms) -> Array:
        if self.order == 2:
            return LowRank(self.values[..., None, :], (1,)).slopes(xi, atoms)

        def example(a: Array) -> Array:  # one reverse pass gives every atom, and subtracts nothing
            total = jax.grad(lambda terms: product.of_terms(terms, self.order).sum())
            return (a[None] * total(a[None] * dense(xi))).T[atoms]

        return jnp.vectorize(example, signature="(m)->(s,f)")(self.values)

    def row_sums(self, power: int, weights: Array) -> Array:
        return product.row_sums(self.values**power, weights)

    def variance(self) -> Array:
        if self.order == 2:
            return super().variance()
        ones = jnp.ones((1, self.atoms), self.values.dtype)
        sums = product.features(self.values**2, ones, self.order)
        return math.factorial(self.order) * sums[..., 0]

    def energy(self, xi: Noise, rates: Array) -> Array:
        if self.order == 2:
            return product.energy(self.values, xi, rates)
        return super().energy(xi, rates)


class Full(Kernel):
    """Any K. Only its symmetric part off the diagonal counts, as in F = Σ_{j≠k} Kⱼₖξⱼξₖ."""

    axes = ("atoms", "atoms")

    def problem(self) -> str | None:
        is_square = self.values.shape[-2] == self.atoms
        return None if is_square else f"a Full kernel must be square, got {self.values.shape}"

    def matrix(self) -> Float[Array, "*batch atoms atoms"]:
        diagonal = like(jnp.eye(self.atoms, dtype=bool), self.values)
        return jnp.where(diagonal, 0, self.values + self.values.mT) / 2

    def features(self, xi: Noise) -> Array:
        j, k = np.triu_indices(self.atoms, 1)
        pairs = dense(xi)[:, j] * dense(xi)[:, k]
        return 2 * project(self.matrix().at[..., j, k].get(unique_indices=True), pairs)

    def slopes(self, xi: Noise, atoms: Atoms) -> Array:
        return 2 * project(self.matrix()[..., atoms, :], xi)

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
        terms = jnp.unstack(product.features(self.values, xi), axis=-2)
        return jnp.asarray(sum(sign * term for sign, term in zip(self.signs, terms, strict=True)))

    def slopes(self, xi: Noise, atoms: Atoms) -> Array:
        parts = product.slope_parts(self.values, self.signs, xi, atoms)
        return product.slopes(parts, dense(xi).T[atoms])

    def energy(self, xi: Noise, rates: Array) -> Array:
        parts = product.slope_parts(self.values, self.signs, xi, slice(None))
        return self._energy(product.slopes, parts, xi, rates)

    def row_sums(self, power: int, weights: Array) -> Array:
        """By the multinomial theorem, in O(atoms), unless building K is less work."""
        a, signs = self.values, np.array(self.signs, float)
        if math.comb(len(signs) + power - 1, power) > self.atoms:
            signed = like(jnp.asarray(signs, a.dtype)[:, None], a) * a
            return Full(devices.matmul(signed.mT, a)).row_sums(power, weights)
        terms = np.array(list(itertools.combinations_with_replacement(range(len(signs)), power)))
        repeats = [math.prod(map(math.factorial, collections.Counter(t).values())) for t in terms]
        scales = math.factorial(power) * signs[terms].prod(1) / repeats
        picks = np.eye(len(signs), dtype=a.dtype)[terms.T]  # since a gather's gradient scatters
        powers = jnp.asarray(math.prod(devices.matmul(like(pick, a), a) for pick in picks))
        sums = product.row_sums(powers, weights)
        return jax.nn.relu((like(jnp.asarray(scales)[:, None], sums) * sums).sum(-2))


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
