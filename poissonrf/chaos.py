"""Features of the product kernel, F = Σ_{j≠k} aⱼaₖξⱼξₖ, and their add-one differences.

The fast forms are a total less each atom's own term. In float32 that cancels badly when one
coefficient dominates, so the largest is always summed apart from the rest.
"""

import itertools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from poissonrf.arrays import as_coefficients, as_noise, as_rates


def features(
    a: Float[ArrayLike, "*batch atoms"], xi: Float[ArrayLike, "features atoms"], order: int = 2
) -> Float[Array, "*batch features"]:
    """The sum of ∏ aⱼξⱼ over ordered tuples of `order` distinct atoms, unnormalised.

    Order 2 is (a·ξ)² − Σaⱼ²ξⱼ², two matrix products.
    """
    a = as_coefficients(a)
    xi = as_noise(xi, a)
    if not 1 <= order <= a.shape[-1]:
        raise ValueError(f"order must be between 1 and the {a.shape[-1]} atoms, got {order}")
    if order == 1:
        return project(a, xi)
    if order > 2:
        return math.factorial(order) * _elementary(a, xi, order)
    rest, own = split_largest(a, xi, jnp.abs(a))
    total = project(rest, xi)
    return total * (total + 2 * own) - project(rest**2, xi**2)


def variance(a: Float[ArrayLike, "*batch atoms"]) -> Float[Array, "*batch"]:
    """Var F = 2 Σ_{j≠k} aⱼ²aₖ², exactly, over the counts."""
    squares = as_coefficients(a) ** 2
    return 2 * (squares * sum_of_others(squares)).sum(-1)


def normalize(a: Float[ArrayLike, "*batch atoms"]) -> Float[Array, "*batch atoms"]:
    """Scales each example to Var F = 1. With under two non-zero coefficients, F stays 0."""
    a = as_coefficients(a)
    largest = jax.lax.stop_gradient(jnp.abs(a).max(-1, keepdims=True))
    a /= jnp.where(largest > 0, largest, 1)
    var = variance(a)[..., None]
    return a * jax.lax.rsqrt(jnp.sqrt(jnp.where(var > 0, var, 1)))


def add_one(
    a: Float[ArrayLike, "*batch atoms"],
    xi: Float[ArrayLike, "features atoms"],
    rates: Float[ArrayLike, " atoms"],
    atoms: Int[ArrayLike, " chosen"],
) -> Float[Array, "*batch features chosen"]:
    """DᵣF = 2aᵣ(a·ξ − aᵣξᵣ)/√λᵣ: the change in F when the count of atom r rises by one."""
    a = as_coefficients(a)
    xi, rates = as_noise(xi, a), as_rates(rates, a)
    _check_atoms(atoms, a.shape[-1])
    atoms = jnp.asarray(atoms)
    rest, own = split_largest(a, xi, jnp.abs(a))
    is_largest = _is_largest(jnp.abs(a))[..., None, atoms]
    chosen = a[..., None, atoms] * jnp.expand_dims(xi[:, atoms], range(a.ndim - 1))
    others = project(rest, xi)[..., None] + jnp.where(is_largest, 0, own[..., None] - chosen)
    return 2 * (a / jnp.sqrt(rates))[..., None, atoms] * others


def project(a: Array, xi: Array) -> Float[Array, "*batch features"]:
    """a·ξ, at full precision on accelerators too, because the results are subtracted."""
    return jnp.einsum("...m,fm->...f", a, xi, precision="highest")


def split_largest(a: Array, xi: Array, size: Array) -> tuple[Array, Array]:
    """`a` with its atom r of largest `size` set to 0, and that atom's term aᵣξᵣ in each feature."""
    is_largest = _is_largest(size)
    own = jnp.where(is_largest, a, 0).sum(-1, keepdims=True) * xi.T[size.argmax(-1)]
    return jnp.where(is_largest, 0, a), own


def sum_of_others(x: Float[Array, "*batch atoms"]) -> Float[Array, "*batch atoms"]:
    """Σ_{k≠j} xₖ for each j, for non-negative x."""
    is_largest = _is_largest(x)
    rest = jnp.where(is_largest, 0, x).sum(-1, keepdims=True)
    return jnp.where(is_largest, rest, x.sum(-1, keepdims=True) - x)


def _is_largest(size: Array) -> Bool[Array, "*batch atoms"]:
    return jax.nn.one_hot(size.argmax(-1), size.shape[-1], dtype=bool)


def _elementary(a: Array, xi: Array, order: int) -> Array:
    """The elementary symmetric polynomial of the aⱼξⱼ, by a recurrence that subtracts nothing."""

    def include(sums: list[Array], atom: tuple[Array, Array]) -> tuple[list[Array], None]:
        term = jnp.tensordot(*atom, axes=0)
        higher = [e + term * lower for lower, e in itertools.pairwise(sums)]
        return [sums[0] + term, *higher], None

    zeros = [jnp.zeros_like(project(a, xi))] * order
    return jax.lax.scan(include, zeros, (jnp.moveaxis(a, -1, 0), xi.T))[0][-1]


def _check_atoms(atoms: ArrayLike, count: int) -> None:
    with jax.ensure_compile_time_eval():
        atoms = jnp.asarray(atoms)
        if atoms.ndim != 1:
            raise ValueError(f"atoms must be a list of indices, got shape {atoms.shape}")
        if not isinstance(atoms, jax.core.Tracer) and ((atoms < 0) | (atoms >= count)).any():
            raise ValueError(f"atoms must be between 0 and {count - 1}, got {atoms}")
