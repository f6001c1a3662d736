"""The polynomial layer."""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from bhreg import audit, regularizer
from bhreg.basis import Basis
from bhreg.polynomial import as_points, divisor, evaluate, normalize, widen

GAIN = 64.0  # so that Adam's short steps reach a standardised target, even at a rate of 0.001
MOST_DAMPING = 1e6  # d! itself would overflow


def small_normal(key: PRNGKeyArray, shape: Any, dtype: Any = None) -> Array:
    """`nn.initializers.normal(1e-3)`, which as a closure would not pickle."""
    return nn.initializers.normal(1e-3)(key, shape, dtype)


class Polynomial(nn.Module):
    """`evaluate(scales()[:, None] * coeffs, points(h), basis)`: a polynomial for each output.

    Attributes:
        basis: the monomials.
        features: the number of outputs.
        normalize: True divides each example by its largest entry, and False leaves it; both scale
            every term by `output_scale`. "terms" is for tables: it scales each input and each term
            by what `init` measures on its batch, and keeps in the "constants" collection.
        spec: the form of `penalty`.
        coeffs_init: draws the first coefficients.
        dtype: of the output. None infers it from the input and the coefficients. The sums are in
            at least float32 either way.
        param_dtype: of the coefficients. None keeps that of `coeffs_init`.
        gain: multiplies the scales of "terms". The default suits Adam and its kin; SGD needs 2.
    """

    basis: Basis
    features: int = 1
    normalize: bool | Literal["terms"] = True
    spec: regularizer.Spec = regularizer.PRESETS["default"]
    coeffs_init: nn.initializers.Initializer = small_normal
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike | None = None
    gain: float = GAIN

    def setup(self) -> None:
        if self.normalize not in (True, False, "terms"):
            raise ValueError(f'normalize must be True, False or "terms", got {self.normalize!r}')
        shape = len(self.basis), self.features
        self.coeffs = self.param(
            "coeffs", lambda key: jnp.asarray(self.coeffs_init(key, shape), self.param_dtype)
        )

    def __call__(self, h: Float[ArrayLike, "*batch n"]) -> Float[Array, "*batch features"]:
        points = self.points(h)
        if self.normalize == "terms":
            values = evaluate(self.scales()[:, None] * self.coeffs, points, self.basis)
        else:
            values = output_scale(self.basis) * evaluate(self.coeffs, points, self.basis)
        return values.astype(nn.dtypes.canonicalize_dtype(h, self.coeffs, dtype=self.dtype))

    def points(self, h: Float[ArrayLike, "*batch n"]) -> Float[Array, "*batch n"]:
        """What the monomials see, in at least float32."""
        if self.normalize != "terms":
            return as_points(normalize(h) if self.normalize else h, self.basis)
        h = as_points(h, self.basis)
        if self.is_initializing() and not self.has_variable("constants", "scales"):
            for name, value in _measure(h, self.basis, self.gain).items():
                self.put_variable("constants", name, value)
        return h / jnp.broadcast_to(self.input_scales(), h.shape)

    def scales(self) -> Float[Array, " terms"]:
        """What multiplies each coefficient."""
        if self.normalize == "terms":
            return self._constant("scales")
        return jnp.full(len(self.basis), output_scale(self.basis))

    def input_scales(self) -> Float[Array, " n"]:
        """What divides each input: ones, unless `normalize` is "terms"."""
        if self.normalize == "terms":
            return self._constant("input_scales")
        return jnp.ones(self.basis.n)

    def penalty(
        self, h: Float[ArrayLike, "*batch n"], **keywords: Any
    ) -> tuple[Float[Array, ""], regularizer.Info]:
        """`bhreg.penalty` with this layer's parameters, basis and spec."""
        if self.is_initializing():
            keywords.setdefault("state", None)
            if h is not None:
                self.points(h)  # so that `init` gives all the variables through either method
        params = {"coeffs": self.coeffs}
        return regularizer.penalty(params, h, self.spec, basis=self.basis, **keywords)

    def diagnostics(self, h: Float[ArrayLike, "*batch n"], key: PRNGKeyArray) -> dict[str, Array]:
        """`bhreg.diagnostics` of this layer's coefficients, on `spec.validation_probes` probes."""
        return audit.diagnostics(self.coeffs, key, self.basis, self.spec)

    def _constant(self, name: str) -> Array:
        if not self.has_variable("constants", name):
            raise ValueError('normalize="terms" needs the "constants" that init gave with "params"')
        return widen(self.get_variable("constants", name))


def output_scale(basis: Basis) -> Float[Array, ""]:
    """One over the monomials' root mean square, for h uniform on the surface of [−1, 1]ⁿ.

    There one coordinate is ±1 and the others are uniform, so the mean square of a monomial is
    (1 + 2|α|/n) / ∏ⱼ(2αⱼ + 1).
    """
    powers = basis.factors // basis.n
    mean_squares = (1 + 2 * powers.sum(1) / basis.n) / (2.0 * powers + 1).prod(1)
    return jnp.asarray(mean_squares.mean() ** -0.5)


@jax.jit
def _measure(h: Float[Array, "*batch n"], basis: Basis, gain: float) -> dict[str, Array]:
    """Each input's largest size, and each term's gain over its root mean square after that.

    An input or a term that is 0 throughout the batch counts as having size 1.
    """
    h = jax.lax.stop_gradient(h).reshape(-1, basis.n)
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
