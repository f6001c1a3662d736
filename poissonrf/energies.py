"""The fourth add-one energy of order-2 features, E₄ = Σᵣ λᵣ|DᵣF|⁴."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from poissonrf.arrays import as_coefficients, as_noise, as_rates
from poissonrf.chaos import add_one, project, split_largest, sum_of_others


def energy(
    a: Float[ArrayLike, "*batch atoms"],
    xi: Float[ArrayLike, "features atoms"],
    rates: Float[ArrayLike, " atoms"],
) -> Float[Array, "*batch"]:
    """E₄ = 16 Σᵣ (aᵣ⁴/λᵣ)(a·ξ − aᵣξᵣ)⁴ over all atoms, averaged over the features.

    The binomial theorem turns the mean over features into three matrix products. The atom of
    largest aᵣ⁴/λᵣ, whose expansion would cancel worst, is taken directly.
    """
    a = as_coefficients(a)
    xi, rates = as_noise(xi, a), as_rates(rates, a)
    weights = a**4 / rates
    rest, own = split_largest(a, xi, weights)
    others = project(rest, xi)
    total = others + own

    def moment(k: int) -> Array:
        return project(total ** (4 - k), xi.T**k) / len(xi)

    last = jnp.broadcast_to((xi**4).mean(0), a.shape)
    expanded = (total**4).mean(-1, keepdims=True) + rest * (
        -4 * moment(1) + rest * (6 * moment(2) + rest * (-4 * moment(3) + rest * last))
    )
    largest = jnp.take_along_axis(weights, weights.argmax(-1, keepdims=True), -1)[..., 0]
    return 16 * (largest * (others**4).mean(-1) + (rest**4 / rates * jax.nn.relu(expanded)).sum(-1))


def expected_energy(
    a: Float[ArrayLike, "*batch atoms"], rates: Float[ArrayLike, " atoms"]
) -> Float[Array, "*batch"]:
    """The mean of E₄ over the counts: 16 Σᵣ (aᵣ⁴/λᵣ)·[3(Σ_{k≠r} aₖ²)² + Σ_{k≠r} aₖ⁴/λₖ]."""
    a = as_coefficients(a)
    weights = a**4 / as_rates(rates, a)
    return 16 * (weights * (3 * sum_of_others(a**2) ** 2 + sum_of_others(weights))).sum(-1)


def sampled_energy(
    a: Float[ArrayLike, "*batch atoms"],
    xi: Float[ArrayLike, "features atoms"],
    rates: Float[ArrayLike, " atoms"],
    key: PRNGKeyArray,
    size: int,
    *,
    axis_name: Hashable | None = None,
) -> Float[Array, "*batch"]:
    """Σ_{r∈S} λᵣ|DᵣF|⁴/pᵣ: an unbiased estimate of `energy` from `size` atoms an example.

    S is evenly spaced from a random start, so each atom's inclusion probability pᵣ is exactly
    size/atoms. With the `axis_name` over which the last batch axis is split, an example draws the
    same atoms on any number of devices.
    """
    a = as_coefficients(a)
    rates, count = as_rates(rates, a).ravel(), a.shape[-1]
    if not 1 <= size <= count:
        raise ValueError(f"size must be between 1 and the {count} atoms, got {size}")

    def estimate(example: Array, index: Array) -> Array:
        start = jax.random.randint(jax.random.fold_in(key, index), (), 0, count)
        atoms = (start + count * jnp.arange(size)) // size
        differences = add_one(example, xi, rates, atoms)
        return rates[atoms] @ (differences**4).mean(0) * count / size

    # Numbered with the split axis outermost, so that each device holds one run of numbers.
    examples = jnp.moveaxis(jnp.atleast_2d(a), -2, 0)
    indices = jnp.arange(a.size // count)
    if axis_name is not None:
        indices += jax.lax.axis_index(axis_name) * len(indices)
    estimates = jax.vmap(estimate)(examples.reshape(-1, count), indices)
    return jnp.moveaxis(estimates.reshape(examples.shape[:-1]), 0, -1).reshape(a.shape[:-1])
