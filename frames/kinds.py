"""The kinds of random orthogonal frame. Each is a pytree that holds `count` frames of ℝⁿ."""

import abc
import functools
from typing import Literal, Self

import flax.struct
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Real

from frames import devices
from frames.arrays import as_float, norm
from frames.transform import spread

SKEW = 0.02  # from orthogonal, at most: several times what rounding to bfloat16 leaves


class Frames(flax.struct.PyTreeNode):
    @classmethod
    @abc.abstractmethod
    def draw(cls, key: PRNGKeyArray, n: int, count: int) -> Self: ...

    @abc.abstractmethod
    def exact(self) -> Self:
        """The frames with no gradient, and as they were before any weight decay or cast."""

    @abc.abstractmethod
    def forward(self, x: Float[Array, "#count rows n"]) -> Float[Array, "count rows n"]:
        """Rᵣxᵣ, or Rᵣx if the frames share one x."""

    def backward(self, y: Float[Array, "count rows n"], *, summed: bool) -> Array:
        """The transpose of `forward`: Rᵣᵀyᵣ, or their sum on an axis of length 1."""
        return jax.vjp(self.forward, jnp.zeros_like(y[:1] if summed else y))[1](y)[0]

    @property
    def shape(self) -> tuple[int, int]:
        """The number of frames, and n."""
        return jax.tree.leaves(self)[0].shape[:2]

    def conjugate(self, matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
        """The mean over r of Rᵣᵀ·matrix·Rᵣ."""
        copies = jnp.broadcast_to(matrix, (self.shape[0], *matrix.shape))
        return self.backward(self.backward(copies, summed=False).mT, summed=True)[0].T / len(copies)


class Hadamard(Frames):
    """Random signs, then the transform of `frames.transform`. Fast, and O(n) in storage."""

    signs: Float[Array, "count n"]

    @classmethod
    def draw(cls, key: PRNGKeyArray, n: int, count: int) -> Self:
        return cls(jax.random.rademacher(key, (count, n), jnp.float32))

    def exact(self) -> Self:
        return self.replace(signs=_signs(self.signs))

    def forward(self, x: Array) -> Array:
        return spread(_signed(x, self.signs))

    def conjugate(self, matrix: Array) -> Array:
        # The frames share their transform, so its cost does not grow with their number.
        unsigned = self.replace(signs=jnp.ones_like(self.signs[:1]))
        return Frames.conjugate(unsigned, matrix) * (self.signs.T @ self.signs / len(self.signs))


class Haar(Frames):
    """Dense matrices, uniform over the orthogonal group."""

    matrices: Float[Array, "count n n"]

    @classmethod
    def draw(cls, key: PRNGKeyArray, n: int, count: int) -> Self:
        with jax.default_matmul_precision("highest"):
            return cls(jax.random.orthogonal(key, n, (count,)))

    def exact(self) -> Self:
        """Decay in proportion is undone. A matrix that was bent in any other way gives NaN."""
        matrices = jax.lax.stop_gradient(as_float(self.matrices))
        matrices /= norm(matrices[:, 0])[:, None, None]
        overlaps = jnp.einsum("rij,rj->ri", matrices[:, 1:], matrices[:, 0], precision="highest")
        is_bent = (overlaps**2).sum(1)[:, None, None] > SKEW**2
        return self.replace(matrices=jnp.where(is_bent, jnp.nan, matrices))

    def forward(self, x: Array) -> Array:
        if len(x) == 1:
            return devices.einsum("bj,rij->rbi", x[0], self.matrices)
        return devices.einsum("rbj,rij->rbi", x, self.matrices)


class Permutation(Frames):
    """Signed permutations. They move a spike and do not spread it."""

    signs: Float[Array, "count n"]
    order: Real[Array, "count n"]
    inverse: Real[Array, "count n"]

    @classmethod
    def draw(cls, key: PRNGKeyArray, n: int, count: int) -> Self:
        sign_key, order_key = jax.random.split(key)
        identity = jnp.broadcast_to(jnp.arange(n), (count, n))
        order = jax.random.permutation(order_key, identity, axis=1, independent=True)
        return cls(jax.random.rademacher(sign_key, (count, n), jnp.float32), order, order.argsort())

    def exact(self) -> Self:
        if jnp.issubdtype(self.order.dtype, jnp.integer):
            return self.replace(signs=_signs(self.signs))
        inverse = jnp.argsort(self.order)  # decay keeps the indices' ranks
        return self.replace(signs=_signs(self.signs), order=inverse.argsort(), inverse=inverse)

    def forward(self, x: Array) -> Array:
        return jax.vmap(_permute)(_signed(x, self.signs), self.order)

    def backward(self, y: Array, *, summed: bool) -> Array:
        x = _signed(jax.vmap(_permute)(y, self.inverse), self.signs)
        return functools.reduce(jnp.add, jnp.split(x, len(x))) if summed else x


class Identity(Frames):
    """No rotation: the control, with the same diagnostics, clipping and penalty."""

    ones: Float[Array, "count n"]

    @classmethod
    def draw(cls, key: PRNGKeyArray, n: int, count: int) -> Self:
        return cls(jnp.ones((count, n), jnp.float32))

    def exact(self) -> Self:
        return self.replace(ones=jnp.ones(self.ones.shape, jnp.float32))

    def forward(self, x: Array) -> Array:
        return _signed(x, self.ones)


def _signs(x: Array) -> Array:
    return jnp.where(x < 0, jnp.float32(-1), jnp.float32(1))


def _permute(x: Float[Array, "rows n"], order: Int[Array, " n"]) -> Float[Array, "rows n"]:
    # Transposed, so that the gather and the scatter in its gradient move contiguous rows.
    return jnp.asarray(x).T.at[order].get(unique_indices=True, mode="promise_in_bounds").T


def _signed(x: Float[Array, "#count rows n"], signs: Float[Array, "count n"]) -> Array:
    # The gradient of a broadcast is a sum over the first axis, which is 20 times slower on a CPU.
    if len(x) == 1:
        return jnp.concatenate([x * row[None, None] for row in signs.astype(x.dtype)])
    return x * signs[:, None].astype(x.dtype)


Kind = Literal["hadamard", "haar", "permutation", "identity"]
KINDS: dict[str, type[Frames]] = {
    "hadamard": Hadamard,
    "haar": Haar,
    "permutation": Permutation,
    "identity": Identity,
}
