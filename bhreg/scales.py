"""Fixed factors that bring monomials to a size at which their coefficients train well."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bhreg.basis import Basis
from bhreg.polynomial import divisor, evaluate

GAIN = 64.0  # so that Adam's short steps reach a standardised target, even at a rate of 0.001
MOST_DAMPING = 1e6  # d! itself would overflow


def output_scale(basis: Basis) -> Float[Array, ""]:
    """One over the monomials' root mean square, for h uniform on the surface of [−1, 1]ⁿ.

    There one coordinate is ±1 and the others are uniform, so the mean square of a monomial is
    (1 + 2|α|/n) / ∏ⱼ(2αⱼ + 1).
    """
    powers = basis.factors // basis.n
    mean_squares = (1 + 2 * powers.sum(1) / basis.n) / (2.0 * powers + 1).prod(1)
    return jnp.asarray(mean_squares.mean() ** -0.5)


@jax.jit
def measure(h: Float[Array, "batch n"], basis: Basis, gain: float) -> dict[str, Array]:
    """Each input's largest size, and each term's gain over its root mean square after that.

    An input or a term that is 0 throughout the batch counts as having size 1.
    """
    h = jax.lax.stop_gradient(h)
    inputs = divisor(jnp.abs(h).max(0, initial=0))
    blank = jnp.full(len(basis), jnp.zeros_like(h.sum()))  # to vary as h does under `shard_map`
    # P is linear in c, so its gradient gives each term's mean without a design matrix.
    squares = jax.grad(lambda c: evaluate(c, (h / inputs[None]) ** 2, basis).mean())(blank)
    sizes = jnp.sqrt(divisor(squares))
    return {"input_scales": inputs, "scales": (gain * _damping(basis)).astype(h.dtype) / sizes}


def _damping(basis: Basis) -> Float[Array, " terms"]:
    """1/(d!·√k) for each of the k terms of degree d, with d! relative to the lowest degree's.

    Without d!, high degrees fit what low ones could, and then explode on a point further out.
    Without √k, a step of the optimizer would move the output further the wider the table.
    """
    degrees = basis.degrees()
    counts = jnp.bincount(degrees, length=basis.degree + 1)[degrees]
    lowest = jnp.where(degrees > 0, degrees, basis.degree).min()
    logs = jax.lax.lgamma(degrees + 1.0) - jax.lax.lgamma(lowest + 1.0)
    return 1 / jnp.exp(logs).clip(1, MOST_DAMPING) / jnp.sqrt(counts)
