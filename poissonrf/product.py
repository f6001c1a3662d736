"""The fast forms of the product kernel, F = Σ ∏ aⱼξⱼ over ordered tuples of distinct atoms.

Each is a total less the atoms' own terms. In float32 that cancels badly when one coefficient
dominates, so the largest are summed apart from the rest. The features do the same with rare jumps.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from poissonrf import devices
from poissonrf.arrays import largest, like
from poissonrf.noise import Noise, Sparse, columns, dense, feature_mean, project, sum_by_feature

Coefficients = Float[Array, "*batch atoms"]
Atoms = Int[Array, " chosen"] | slice
MILD = 625  # up to this ξ²·max|a|/‖the other a‖, two bare products err by about 4e-5 of F


def features(a: Coefficients, xi: Noise, order: int = 2) -> Float[Array, "*batch features"]:
    """By the fastest form that is accurate. On a CPU that may be (a·ξ)² − Σaⱼ²ξⱼ² as it stands."""
    if order == 1:
        return project(a, xi)
    if order == 2 and isinstance(xi, Sparse):
        return _sparse_features(a, xi)
    # Behind a barrier, because XLA takes seconds to fold a reduction of a constant.
    noise = jax.lax.optimization_barrier(dense(xi))
    if order > 2 or not devices.tuning().adapts:
        return _elementary(a, noise, order)
    noise += jnp.zeros_like(a, shape=())  # under `shard_map`, it must vary as the condition does
    is_mild = (a**2).max(-1) * (1 + (jnp.abs(noise).max() ** 2 / MILD) ** 2) <= (a**2).sum(-1)
    # Whatever one branch keeps for the gradient, the other must fill with zeros.
    keep = jax.checkpoint_policies.dots_saveable
    return jax.lax.cond(
        is_mild.all(),
        lambda: project(a, noise) ** 2 - project(a**2, noise, 2),
        jax.checkpoint(lambda: _elementary(a, noise, order), policy=keep),
    )


def _elementary(a: Coefficients, xi: Array, order: int) -> Array:
    """F from power sums, which are matrix products, with the largest ξ and a set apart."""
    xi, jumps = _split_jumps(xi, order - 1)
    apart = [project(a, jump) for jump in jumps]
    for _ in range(3 * order - 5):  # q − 1 lose 3 digits at order 3, where three of them dominate
        a, own = _split_largest(a, xi, jnp.abs(a))
        apart.append(own)
    return _from_powers([project(a**k, xi, k) for k in range(1, order + 1)], apart)


def of_terms(terms: Float[Array, "features atoms"], order: int) -> Float[Array, " features"]:
    """One example's F, from its terms aⱼξⱼ."""
    terms, jumps = _split_jumps(terms, order - 1)
    sums = [(terms**k).sum(1) for k in range(1, order + 1)]
    return _from_powers(sums, [jump.sum(1) for jump in jumps])


def _from_powers(sums: list[Array], apart: list[Array]) -> Array:
    """q! times the elementary symmetric polynomial e_q, by Newton's identities.

    The terms set `apart` would cancel there, and so join by a recurrence that subtracts nothing.
    """
    e: list = [1]
    for k in range(1, len(sums) + 1):
        e.append(sum((-1) ** i * e[-1 - i] * sums[i] for i in range(k)) / k)
    for term in apart:
        e[1:] = [higher + term * lower for lower, higher in itertools.pairwise(e)]
    return math.factorial(len(sums)) * e[-1]


def _split_jumps(xi: Array, count: int) -> tuple[Array, list[Array]]:
    """ξ less each feature's `count` largest entries, and an array for each of those."""
    jumps = []
    for _ in range(count):
        _, is_jump = largest(jnp.abs(xi))
        jumps.append(jnp.where(is_jump, xi, 0))
        xi = jnp.where(is_jump, 0, xi)
    return xi, jumps


def _sparse_features(a: Coefficients, xi: Sparse) -> Array:
    """Order 2, with each sum as its value with no atom active plus the active atoms' changes."""
    flat, places = a.reshape(-1, a.shape[-1]), jnp.arange(len(xi.values))
    atom, is_largest = largest(jnp.abs(flat))
    most = functools.partial(jax.ops.segment_max, segment_ids=xi.features, num_segments=len(xi.xi))
    is_tied = xi.values == most(xi.values)[xi.features]
    is_jump = (places == most(jnp.where(is_tied, places, -1))[xi.features])[:, None]
    values, idle = jnp.where(is_jump, 0, xi.values[:, None]), xi.idle[xi.atoms, None]

    active, is_own = columns(flat, xi), xi.atoms[:, None] == atom[None]
    rest = jnp.where(is_own, 0, active)
    idle_rest = jnp.where(is_largest, 0, flat) * xi.idle[None]
    total = idle_rest.sum(1)[None] + sum_by_feature(rest * (values - idle), xi)
    squares = (idle_rest**2).sum(1)[None] + sum_by_feature(rest**2 * (values**2 - idle**2), xi)
    own = jnp.take_along_axis(flat, atom[:, None], 1).T * xi.idle[None, atom]
    own += sum_by_feature(jnp.where(is_own, active * (values - idle), 0), xi)
    jump = sum_by_feature(active * (xi.values[:, None] - values), xi)
    features = total * (total + 2 * own) - squares + 2 * jump * (total + own)
    return features.T.reshape(*a.shape[:-1], len(xi.xi))


def slope_parts(
    a: Float[Array, "*batch rank atoms"], signs: tuple[float, ...], xi: Noise, atoms: Atoms
) -> tuple[Array, Array, Array]:
    """U, T and d of ∂F/∂ξᵣ = 2 Σₗ sₗaₗᵣ(aₗ·ξ − aₗᵣξᵣ) = (UᵀT)ᵣ − dᵣξᵣ, for a low-rank kernel."""
    rest, own = _split_largest(a, xi, jnp.abs(a))
    sums = jnp.concatenate([project(rest, xi), own], -2)
    a, rest = a[..., atoms], rest[..., atoms]
    scales = like(2 * jnp.array(signs, a.dtype)[:, None], a)
    return jnp.concatenate([scales * a, scales * rest], -2), sums, (scales * rest**2).sum(-2)


def slopes(parts: tuple[Array, Array, Array], rows: Float[Array, "chosen features"]) -> Array:
    factors, sums, diagonal = parts
    totals = devices.matmul(factors.mT, sums)
    return totals - diagonal[..., None] * like(rows, totals)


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
    powers = jnp.where(largest(weights)[1], (others**4).mean(-1, keepdims=True), powers)
    return 16 * (weights * jax.nn.relu(powers)).sum(-1)


def row_sums(a: Coefficients, weights: Float[Array, " atoms"]) -> Coefficients:
    """aⱼ Σ_{k≠j} aₖ·weightsₖ for each j."""
    x = a * like(weights, a)
    _, is_largest = largest(jnp.abs(x))
    rest = jnp.where(is_largest, 0, x).sum(-1, keepdims=True)
    return a * jnp.where(is_largest, rest, x.sum(-1, keepdims=True) - x)


def _split_largest(a: Array, xi: Noise, size: Array) -> tuple[Array, Array]:
    """`a` with its atom r of largest `size` set to 0, and aᵣξᵣ in each feature."""
    atom, is_largest = largest(size)
    coefficient = jnp.where(is_largest, a, 0).sum(-1, keepdims=True)
    split = jax.typeof(coefficient).sharding  # an explicit mesh must be told how the rows are split
    rows = dense(xi).T.at[atom].get(out_sharding=split if any(split.spec) else None)
    return jnp.where(is_largest, 0, a), coefficient * rows
