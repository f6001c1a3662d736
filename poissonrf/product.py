"""The fast forms of the product kernel, F = Σ ∏ aⱼξⱼ over ordered tuples of distinct atoms.

At order 2 each is a total less one atom's own term. In float32 that cancels badly when one
coefficient dominates, so the largest is always summed apart from the rest. The features do the
same with a rare jump in ξ.
"""

import itertools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from poissonrf.arrays import like
from poissonrf.noise import Noise, dense, feature_mean, project, split_jump

Coefficients = Float[Array, "*batch atoms"]


def features(a: Coefficients, xi: Noise, order: int = 2) -> Float[Array, "*batch features"]:
    """Order 2 is (a·ξ)² − Σaⱼ²ξⱼ², two matrix products."""
    if order == 1:
        return project(a, xi)
    if order > 2:
        return math.factorial(order) * _elementary(a, dense(xi), order)
    xi, atoms, jumps = split_jump(xi)
    rest, own = _split_largest(a, xi, jnp.abs(a))
    total, jump = project(rest, xi), a[..., atoms] * like(jumps, own)
    return total * (total + 2 * own) - project(rest**2, xi, 2) + 2 * jump * (total + own)


def slopes(
    a: Coefficients, xi: Noise, atoms: Int[Array, " chosen"]
) -> Float[Array, "*batch features chosen"]:
    """∂F/∂ξᵣ = 2aᵣ(a·ξ − aᵣξᵣ), at order 2."""
    rest, own = _split_largest(a, xi, jnp.abs(a))
    chosen, is_largest = (x[..., None, atoms] for x in (a, _is_largest(jnp.abs(a))))
    terms = chosen * like(dense(xi)[:, atoms], chosen)
    others = project(rest, xi)[..., None] + jnp.where(is_largest, 0, own[..., None] - terms)
    return 2 * chosen * others


def energy(a: Coefficients, xi: Noise, rates: Float[Array, " atoms"]) -> Float[Array, "*batch"]:
    """E₄ = 16 Σᵣ (aᵣ⁴/λᵣ)(a·ξ − aᵣξᵣ)⁴ at order 2, averaged over the features.

    The binomial theorem turns that mean into three matrix products. The atom of largest aᵣ⁴/λᵣ,
    whose expansion would cancel worst, is taken directly.
    """
    weights = a**4 / like(rates, a)
    rest, own = _split_largest(a, xi, weights)
    others = project(rest, xi)
    total = others + own
    powers = like((dense(xi) ** 4).mean(0), a)
    for k in (3, 2, 1):  # Horner's rule in −aᵣ
        powers = math.comb(4, k) * feature_mean(total ** (4 - k), xi, k) - rest * powers
    powers = (total**4).mean(-1, keepdims=True) - rest * powers
    powers = jnp.where(_is_largest(weights), (others**4).mean(-1, keepdims=True), powers)
    return 16 * (weights * jax.nn.relu(powers)).sum(-1)


def sum_of_others(x: Float[Array, "*batch atoms"]) -> Float[Array, "*batch atoms"]:
    """Σ_{k≠j} xₖ for each j."""
    is_largest = _is_largest(jnp.abs(x))
    rest = jnp.where(is_largest, 0, x).sum(-1, keepdims=True)
    return jnp.where(is_largest, rest, x.sum(-1, keepdims=True) - x)


def _split_largest(a: Array, xi: Noise, size: Array) -> tuple[Array, Array]:
    """`a` with its atom r of largest `size` set to 0, and that atom's term aᵣξᵣ in each feature."""
    is_largest = _is_largest(size)
    own = jnp.where(is_largest, a, 0).sum(-1, keepdims=True) * dense(xi).T[size.argmax(-1)]
    return jnp.where(is_largest, 0, a), own


def _is_largest(size: Array) -> Bool[Array, "*batch atoms"]:
    return jax.nn.one_hot(size.argmax(-1), size.shape[-1], dtype=bool)


def _elementary(a: Array, xi: Array, order: int) -> Array:
    """The elementary symmetric polynomial of the aⱼξⱼ. Power sums would cancel; this does not."""

    def include(sums: list[Array], atom: tuple[Array, Array]) -> tuple[list[Array], None]:
        term = atom[0][..., None] * jnp.expand_dims(atom[1], range(atom[0].ndim))
        higher = [e + term * lower for lower, e in itertools.pairwise(sums)]
        return [sums[0] + term, *higher], None

    zeros = [jnp.zeros_like(project(a, xi))] * order
    return jax.lax.scan(include, zeros, (jnp.moveaxis(a, -1, 0), xi.T))[0][-1]
