"""The fast forms of the product kernel, F = Σ ∏ aⱼξⱼ over ordered tuples of distinct atoms.

At order 2 each is a total less one atom's own term. In float32 that cancels badly when one
coefficient dominates, so the largest is always summed apart from the rest. The features do the
same with a rare jump in ξ.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from poissonrf.arrays import like, near_argmax
from poissonrf.noise import Noise, Sparse, columns, dense, feature_mean, project, sum_by_feature

Coefficients = Float[Array, "*batch atoms"]
RARE_JUMP = 25  # up to this ξ, cancelling its square errs by under 4e-5 of the term's own a²


def features(a: Coefficients, xi: Noise, order: int = 2) -> Float[Array, "*batch features"]:
    """Order 2 is (a·ξ)² − Σaⱼ²ξⱼ², two matrix products."""
    if order == 1:
        return project(a, xi)
    if order > 2:
        return math.factorial(order) * _elementary(a, dense(xi), order)
    if isinstance(xi, Sparse):
        return _sparse_features(a, xi)
    # Behind a barrier, because XLA takes seconds to fold a reduction of a constant.
    noise = jax.lax.optimization_barrier(xi)
    xi, jump = jax.lax.cond(noise.max() > RARE_JUMP, _split_jump, _keep_jump, a, noise)
    rest, own, _ = _split_largest(a, xi, jnp.abs(a))
    return _combine(project(rest, xi), project(rest**2, xi, 2), own, jump)


def _split_jump(a: Coefficients, xi: Array) -> tuple[Array, Float[Array, "*batch features"]]:
    """ξ with each feature's largest entry set to 0, and the term aⱼξⱼ of that entry."""
    atoms = near_argmax(jax.nn.relu(xi))
    jump = columns(a, atoms) * jnp.take_along_axis(xi, atoms[:, None], 1)
    return jnp.where(_marks(atoms, xi), 0, xi), jump.T.reshape(*a.shape[:-1], len(xi))


def _keep_jump(a: Coefficients, xi: Array) -> tuple[Array, Float[Array, "*batch features"]]:
    return xi, jnp.zeros_like(a[..., :1] * like(xi[:, 0], a))


def _sparse_features(a: Coefficients, xi: Sparse) -> Array:
    """The same four sums, each as its value with no atom active plus the active atoms' changes."""
    xi, flat = jax.tree.map(jnp.asarray, xi), a.reshape(-1, a.shape[-1])
    largest, places = near_argmax(jnp.abs(flat)), jnp.arange(len(xi.values))
    most = functools.partial(jax.ops.segment_max, segment_ids=xi.features, num_segments=len(xi.xi))
    is_tied = xi.values == most(xi.values)[xi.features]
    is_jump = (places == most(jnp.where(is_tied, places, -1))[xi.features])[:, None]
    values, idle = jnp.where(is_jump, 0, xi.values[:, None]), xi.idle[xi.atoms, None]

    active, is_own = columns(flat, xi.atoms), xi.atoms[:, None] == largest[None]
    rest = jnp.where(is_own, 0, active)
    idle_rest = jnp.where(_marks(largest, flat), 0, flat) * xi.idle[None]
    idle_own = jnp.take_along_axis(flat, largest[:, None], 1).T * xi.idle[None, largest]
    features = _combine(
        idle_rest.sum(1)[None] + sum_by_feature(rest * (values - idle), xi),
        (idle_rest**2).sum(1)[None] + sum_by_feature(rest**2 * (values**2 - idle**2), xi),
        idle_own + sum_by_feature(jnp.where(is_own, active * (values - idle), 0), xi),
        sum_by_feature(active * (xi.values[:, None] - values), xi),
    )
    return features.T.reshape(*a.shape[:-1], len(xi.xi))


def _combine(total: Array, squares: Array, own: Array, jump: Array) -> Array:
    """F, from the sum of the ordinary terms aⱼξⱼ, that of their squares, and the two set apart."""
    return total * (total + 2 * own) - squares + 2 * jump * (total + own)


def slopes(
    a: Coefficients, xi: Noise, atoms: Int[Array, " chosen"]
) -> Float[Array, "*batch features chosen"]:
    """∂F/∂ξᵣ = 2aᵣ(a·ξ − aᵣξᵣ), at order 2."""
    rest, own, largest = _split_largest(a, xi, jnp.abs(a))
    chosen = a[..., atoms, None]  # the features last, so that each atom's noise is a contiguous row
    is_largest = (like(atoms, a) == largest[..., None])[..., None]
    terms = chosen * like(dense(xi).T[atoms], chosen)
    others = project(rest, xi)[..., None, :] + jnp.where(is_largest, 0, own[..., None, :] - terms)
    return (2 * chosen * others).mT


def energy(a: Coefficients, xi: Noise, rates: Float[Array, " atoms"]) -> Float[Array, "*batch"]:
    """E₄ = 16 Σᵣ (aᵣ⁴/λᵣ)(a·ξ − aᵣξᵣ)⁴ at order 2, averaged over the features.

    The binomial theorem turns that mean into three matrix products. The atom of largest aᵣ⁴/λᵣ,
    whose expansion would cancel worst, is taken directly.
    """
    weights = a**4 / like(rates, a)
    rest, own, largest = _split_largest(a, xi, weights)
    others = project(rest, xi)
    total = others + own
    powers = like((dense(xi) ** 4).mean(0), a)
    for k in (3, 2, 1):  # Horner's rule in −aᵣ
        powers = math.comb(4, k) * feature_mean(total ** (4 - k), xi, k) - rest * powers
    powers = (total**4).mean(-1, keepdims=True) - rest * powers
    powers = jnp.where(_marks(largest, a), (others**4).mean(-1, keepdims=True), powers)
    return 16 * (weights * jax.nn.relu(powers)).sum(-1)


def sum_of_others(x: Float[Array, "*batch atoms"]) -> Float[Array, "*batch atoms"]:
    """Σ_{k≠j} xₖ for each j."""
    is_largest = _marks(near_argmax(jnp.abs(x)), x)
    rest = jnp.where(is_largest, 0, x).sum(-1, keepdims=True)
    return jnp.where(is_largest, rest, x.sum(-1, keepdims=True) - x)


def _split_largest(a: Array, xi: Noise, size: Array) -> tuple[Array, Array, Array]:
    """`a` with its atom r of largest `size` set to 0, aᵣξᵣ in each feature, and r."""
    largest = near_argmax(size)
    coefficient = jnp.take_along_axis(a, largest[..., None], -1, mode="promise_in_bounds")
    split = jax.typeof(coefficient).sharding  # an explicit mesh must be told how the rows are split
    rows = dense(xi).T.at[largest].get(out_sharding=split if any(split.spec) else None)
    return jnp.where(_marks(largest, a), 0, a), coefficient * rows, largest


def _marks(positions: Int[Array, "*batch"], a: Array) -> Bool[Array, "*batch atoms"]:
    return jax.nn.one_hot(positions, a.shape[-1], dtype=bool)


def _elementary(a: Array, xi: Array, order: int) -> Array:
    """The elementary symmetric polynomial of the aⱼξⱼ. Power sums would cancel; this does not."""

    def include(sums: list[Array], atom: tuple[Array, Array]) -> tuple[list[Array], None]:
        term = atom[0][..., None] * jnp.expand_dims(atom[1], range(atom[0].ndim))
        higher = [e + term * lower for lower, e in itertools.pairwise(sums)]
        return [sums[0] + term, *higher], None

    zeros = [jnp.zeros_like(project(a, xi))] * order
    return jax.lax.scan(include, zeros, (jnp.moveaxis(a, -1, 0), xi.T))[0][-1]
