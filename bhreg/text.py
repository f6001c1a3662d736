"""Writes a polynomial for people to read."""

import numpy as np
from jaxtyping import ArrayLike, Float

from bhreg.basis import Basis
from bhreg.polynomial import as_coeffs


def formula(coeffs: Float[ArrayLike, " terms"], basis: Basis, *, digits: int = 3) -> str:
    """One polynomial as text, largest term first: `0.82·h1^3·h4^5`, where h1 is `h[..., 1]`."""
    values = np.asarray(as_coeffs(coeffs, basis))
    if values.size != len(basis):
        raise ValueError(f"coeffs must be one polynomial, [{len(basis)}], got {values.shape}")
    values, terms = values.ravel(), []
    for t in np.argsort(-np.abs(values), kind="stable")[: np.count_nonzero(values)]:
        powers, variables = np.divmod(np.asarray(basis.factors[t]), basis.n)
        factors = sorted(zip(variables[powers > 0], powers[powers > 0], strict=True))
        names = [f"h{j}^{power}".removesuffix("^1") for j, power in factors]
        terms.append("·".join([f"{values[t]:.{digits}g}", *names]))
    return " + ".join(terms).replace("+ -", "- ") or "0"
