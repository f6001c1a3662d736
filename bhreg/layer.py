"""The polynomial layer."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from bhreg import audit, regularizer
from bhreg.basis import Basis
from bhreg.polynomial import evaluate, normalize


class Polynomial(nn.Module):
    """s·P(h/‖h‖∞), with one polynomial P for each output.

    Monomials of high degree are tiny, so the fixed scale s brings their root mean square to 1.

    Attributes:
        basis: the monomials.
        features: the number of outputs.
        normalize: divide each example by its largest entry.
        spec: the form of `penalty`.
        coeffs_init: draws the first coefficients.
    """

    basis: Basis
    features: int = 1
    normalize: bool = True
    spec: regularizer.Spec = regularizer.PRESETS["default"]
    coeffs_init: nn.initializers.Initializer = nn.initializers.normal(1e-3)

    def setup(self) -> None:
        self.coeffs = self.param("coeffs", self.coeffs_init, (len(self.basis), self.features))

    def __call__(self, h: Float[ArrayLike, "*batch n"]) -> Float[Array, "*batch features"]:
        h = normalize(h) if self.normalize else h
        return output_scale(self.basis) * evaluate(self.coeffs, h, self.basis)

    def penalty(
        self, h: Float[ArrayLike, "*batch n"], **keywords: Any
    ) -> tuple[Float[Array, ""], regularizer.Info]:
        """`bhreg.penalty` with this layer's parameters, basis and spec."""
        params = {"coeffs": self.coeffs}
        return regularizer.penalty(params, h, self.spec, basis=self.basis, **keywords)

    def diagnostics(self, h: Float[ArrayLike, "*batch n"], key: PRNGKeyArray) -> dict[str, Array]:
        """`bhreg.diagnostics` of this layer's coefficients, on `spec.validation_probes` probes."""
        return audit.diagnostics(self.coeffs, key, self.basis, self.spec)


def output_scale(basis: Basis) -> Float[Array, ""]:
    """One over the monomials' root mean square, for h uniform on the surface of [−1, 1]ⁿ.

    There one coordinate is ±1 and the others are uniform, so the mean square of a monomial is
    (1 + 2|α|/n) / ∏ⱼ(2αⱼ + 1).
    """
    powers = basis.factors // basis.n
    mean_squares = (1 + 2 * powers.sum(1) / basis.n) / (2.0 * powers + 1).prod(1)
    return jnp.asarray(mean_squares.mean() ** -0.5)
