"""Checks the arrays that the formulas share, and widens them to at least float32."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int


def as_float(x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def wide_product(x: Array, y: Array) -> Array:
    """x·y, summed in at least float32. Operands in bfloat16 stay so, for the tensor cores."""
    return jnp.matmul(x, y, preferred_element_type=jnp.result_type(x, y, jnp.float32))


def as_rates(rates: ArrayLike, atoms: int) -> Float[Array, " atoms"]:
    check_positive("rates", rates)
    rates = as_float(rates)
    if rates.shape != (atoms,):
        raise ValueError(f"rates must have shape [{atoms}], got {rates.shape}")
    return jnp.where(is_positive(rates), rates, jnp.nan)  # a traced one cannot be refused


def is_positive(values: Any, largest: float = np.inf) -> Any:
    """Which values are finite and in (0, largest]."""
    return (values > 0) & (values <= largest) & (values < np.inf)


def check_positive(name: str, values: ArrayLike, largest: float = np.inf) -> None:
    """Refuses values outside (0, largest]. Under `jit` they cannot be seen."""
    if _is_traced(values):
        return
    values = np.asarray(values, float)
    wrong = values[~is_positive(values, largest)]
    if wrong.size:
        limit = "finite" if largest == np.inf else f"at most {largest:g}"
        raise ValueError(f"{name} must be positive and {limit}, got {wrong[0]}")


def as_indices(atoms: ArrayLike, count: int) -> Int[Array, " chosen"]:
    if not _is_traced(atoms) and not np.isin(atoms, range(count)).all():
        raise ValueError(f"atoms must be between 0 and {count - 1}, got {atoms}")
    atoms = jnp.asarray(atoms)
    if atoms.ndim != 1:
        raise ValueError(f"atoms must be a list of indices, got shape {atoms.shape}")
    return atoms


def _is_traced(values: ArrayLike) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def like(x: Array, other: Array) -> Array:
    """`x` with leading axes of length 1 to match `other`, as strict rank promotion asks."""
    return jnp.expand_dims(x, range(other.ndim - x.ndim))


def largest(size: Float[Array, "*batch n"]) -> tuple[Int[Array, "*batch"], Bool[Array, "*batch n"]]:
    """The position of an entry within about n/2²² of the largest, also as a mask.

    Floats that are not negative sort as their bits do, so with the position in the low bits a plain
    maximum finds it, several times as fast as `argmax` on a CPU.
    """
    low = (1 << (size.shape[-1] - 1).bit_length()) - 1
    bits = jax.lax.bitcast_convert_type(size.astype(jnp.float32), jnp.int32)
    positions = like(jnp.arange(size.shape[-1], dtype=jnp.int32), bits)
    found = (bits & ~low | positions).max(-1) & low
    return found, found[..., None] == positions
