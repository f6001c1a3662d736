"""Writes a polynomial for people to read."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import ArrayLike, Float

from bhreg.basis import Basis


def formula(
    coeffs: Float[ArrayLike, " terms"],
    basis: Basis,
    *,
    digits: int | None = None,
    names: Sequence[str] | None = None,
    origin: Float[ArrayLike, " n"] | None = None,
    sort: bool = True,
) -> str:
    """One polynomial as text: `0.82·h1^3·h4^5`.

    Args:
        coeffs: c.
        basis: the monomials.
        digits: significant digits. None prints the fewest that give back each coefficient.
        names: of the variables. None calls `h[..., 1]` h1.
        origin: the polynomial is of h − origin, so a variable prints as `(h0 - 300.15)`.
        sort: puts the largest coefficient first. False keeps the order of the basis.
    """
    values = _wide(coeffs)
    if values.shape not in [(len(basis),), (len(basis), 1)]:
        raise ValueError(f"coeffs must be one polynomial, [{len(basis)}], got {values.shape}")
    names = [f"h{j}" for j in range(basis.n)] if names is None else list(names)
    zeros = np.zeros(basis.n) if origin is None else _wide(origin)
    for name, given in {"names": names, "origin": zeros}.items():
        if np.shape(given) != (basis.n,):
            raise ValueError(f"{name} must have shape [{basis.n}], got {np.shape(given)}")
    for j in np.flatnonzero(zeros):
        names[j] = f"({names[j]}{_added(_number(-zeros[j]))})"
    values, kept, text = values.ravel(), np.flatnonzero(values), ""
    for t in kept[np.argsort(-np.abs(values[kept]) * sort, kind="stable")]:
        powers, columns = np.divmod(np.asarray(basis.factors[t]), basis.n)
        factors = sorted(zip(columns[powers > 0], powers[powers > 0], strict=True))
        words = [f"{names[j]}^{power}".removesuffix("^1") for j, power in factors]
        number = _number(values[t], digits)
        text += "·".join([_added(number) if text else number, *words])
    return text or "0"


def _wide(x: ArrayLike) -> np.ndarray:
    """At least float32, in NumPy, since JAX would narrow float64."""
    x = np.asarray(x)
    return x.astype(np.promote_types(x.dtype, np.float32))


def _number(value: np.inexact, digits: int | None = None) -> str:
    return str(value).removesuffix(".0") if digits is None else f"{value:.{digits}g}"


def _added(number: str) -> str:
    return f" - {number[1:]}" if number.startswith("-") else f" + {number}"
