"""Products with the noise ξ, dense or, when jumps are rare, over the active atoms alone."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from poissonrf import devices
from poissonrf.arrays import as_float, as_rates, like
from poissonrf.atoms import uncenter


class Sparse(NamedTuple):
    """Centred counts, with a list of the active ones. Pass it wherever `xi` is asked for.

    Attributes:
        xi: ξ.
        idle: each atom's ξ at a count of 0.
        features, atoms: where the counts are above 0, padded with a feature past the last.
        values: ξ there.
    """

    xi: Float[Array, "features atoms"]
    idle: Float[Array, " atoms"]
    features: Int[Array, " active"]
    atoms: Int[Array, " active"]
    values: Float[Array, " active"]


Noise = Float[Array, "features atoms"] | Sparse
NoiseLike = Float[ArrayLike, "features atoms"] | Sparse


def sparsify(xi: Float[ArrayLike, "features atoms"], rates: Float[np.ndarray, " atoms"]) -> Sparse:
    """Lists the active atoms of centred counts. The rates must be concrete: they size the list.

    Counts drawn from these rates overflow it with a chance under 1e-15. Every feature is then NaN.
    """
    xi = as_float(xi)
    expected = len(xi) * -np.expm1(-np.asarray(rates, float)).sum()
    size = min(math.ceil(expected + 9 * math.sqrt(expected) + 25), xi.size)  # by Bernstein's bound
    root = jnp.sqrt(as_rates(rates, xi.shape[1]))
    active = uncenter(xi, root**2) > 0
    features, atoms = jnp.nonzero(active, size=size, fill_value=(len(xi), 0))
    idle = jnp.where(active.sum() <= size, -root, jnp.nan)
    return Sparse(xi, idle, features, atoms, xi.at[features, atoms].get(mode="clip"))


def as_noise(xi: NoiseLike, atoms: int) -> Noise:
    if (shape := dense(xi).shape)[1:] != (atoms,):
        raise ValueError(f"xi must have shape [features, {atoms}], got {shape}")
    if isinstance(xi, Sparse):
        return xi._replace(xi=as_float(xi.xi), idle=as_float(xi.idle), values=as_float(xi.values))
    return as_float(xi)


def dense(xi: NoiseLike) -> Float[Array, "features atoms"]:
    return jnp.asarray(xi.xi if isinstance(xi, Sparse) else xi)


def project(
    a: Float[Array, "*batch atoms"], xi: Noise, power: int = 1
) -> Float[Array, "*batch features"]:
    """Σⱼ aⱼξⱼ^power."""
    if not isinstance(xi, Sparse):
        return devices.matmul(a, xi.T**power)
    idle = xi.idle**power
    jumps = (xi.values**power - idle[xi.atoms])[:, None] * columns(a, xi)
    sums = sum_by_feature(jumps, xi).T.reshape(*a.shape[:-1], len(xi.xi))
    return sums + (a * like(idle, a)).sum(-1, keepdims=True)


def columns(a: Float[Array, "*batch atoms"], xi: Sparse) -> Float[Array, "active examples"]:
    # The barrier makes each atom a contiguous row first. A strided gather is far slower.
    return jax.lax.optimization_barrier(a.reshape(-1, a.shape[-1]).T)[xi.atoms]


def sum_by_feature(x: Float[Array, "active examples"], xi: Sparse) -> Array:
    return jax.ops.segment_sum(x, xi.features, len(xi.xi), indices_are_sorted=True)


def feature_mean(
    y: Float[Array, "*batch features"], xi: Noise, power: int
) -> Float[Array, "*batch atoms"]:
    """The mean over features of y·ξⱼ^power, for each atom j: the transpose of `project`."""
    features, atoms = dense(xi).shape
    zeros = jnp.broadcast_to(jnp.zeros_like(y[..., :1]), (*y.shape[:-1], atoms))
    return jax.vjp(lambda a: project(a, xi, power), zeros)[1](y / features)[0]
