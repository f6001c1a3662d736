"""A formula that `find` found: its coefficients, predictions and text."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from bhreg import text
from bhreg.basis import Basis, basis_from_exponents
from bhreg.powers import design


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Found:
    """A polynomial of x − origin, in the data's own units. Its arrays are NumPy's, in 64 bits.

    Attributes:
        exponents: of each term, largest contribution first.
        coeffs: 0 where an output does not use a term.
        standard_errors: of least squares, as if the terms had been known in advance.
        error: the mean squared error on the rows given.
        origin: 0, except for the inputs that give a shorter formula when centred.
        names: of the inputs.
        digits: the fewest significant ones, from 4, that keep the fit.
        paths: what `sizes` returns, for each output.
    """

    exponents: Int[np.ndarray, "terms n"]
    coeffs: Float[np.ndarray, "terms *outputs"]
    standard_errors: Float[np.ndarray, "terms *outputs"]
    error: Float[np.ndarray, "*outputs"]
    origin: Float[np.ndarray, " n"]
    names: tuple[str, ...]
    digits: int
    paths: tuple[dict[int, "Found"], ...] = ()

    @property
    def basis(self) -> Basis:
        return basis_from_exponents(self.exponents)

    def predict(self, x: Float[ArrayLike, "*batch n"]) -> Float[np.ndarray, "..."]:
        """The formula's values. A data frame that has all the `names` is read by name."""
        frame: Any = x
        is_named = set(self.names) <= set(getattr(x, "columns", ()))
        x = np.asarray(frame[list(self.names)] if is_named else x, float)
        if x.shape[-1:] != self.origin.shape:
            raise ValueError(f"x must have shape [..., {len(self.origin)}], got {x.shape}")
        values = design(x.reshape(-1, x.shape[-1]) - self.origin, self.basis) @ self.coeffs
        return values.reshape(x.shape[:-1] + self.coeffs.shape[1:])

    def formula(self, *, digits: int | None = None) -> str:
        """A line for each output, in the order of `coeffs`: `9.81·m·h + 0.5·m·v^2`."""
        style: Any = {"digits": digits or self.digits, "names": self.names, "origin": self.origin}
        columns = np.atleast_2d(self.coeffs.T)
        return "\n".join(text.formula(c, self.basis, sort=False, **style) for c in columns)

    def sizes(self, output: int = 0) -> dict[int, "Found"]:
        """One output's best formula for each number of terms, not counting the constant."""
        return self.paths[output]

    def __repr__(self) -> str:
        return f"Found({self.formula()!r})"


def merge(parts: list[Found]) -> Found:
    """One polynomial with an output for each part. The parts share their origin."""
    terms = list(dict.fromkeys(tuple(row) for part in parts for row in part.exponents))
    coeffs, errors = np.zeros((2, len(terms), len(parts)))
    for output, part in enumerate(parts):
        rows = [terms.index(tuple(row)) for row in part.exponents]
        coeffs[rows, output], errors[rows, output] = part.coeffs, part.standard_errors
    error, digits = np.array([part.error for part in parts]), max(part.digits for part in parts)
    return Found(np.array(terms), coeffs, errors, error, parts[0].origin, parts[0].names, digits)
