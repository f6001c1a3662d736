"""Layers whose weight tensor is stored in factors."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from frames.transform import split


def tensor_train_matrix(
    cores: Sequence[Float[Array, "rank inputs outputs next_rank"]],
) -> Float[Array, "inputs outputs"]:
    """W[(i₁…i_d), (o₁…o_d)] = G₁[i₁, o₁] ⋯ G_d[i_d, o_d], a product of small matrices."""
    matrix = cores[0][0]
    for core in cores[1:]:
        joined = jnp.einsum("ior,rjps->ijops", matrix, core)
        matrix = joined.reshape(len(matrix) * core.shape[1], -1, core.shape[3])
    return matrix[..., 0]


def contract(
    inputs: Float[Array, "modes n rank"],
    output: Float[Array, "rank features"],
    x: Float[ArrayLike, "*batch n"],
) -> Float[Array, "*batch features"]:
    """F(x)ᵢ = N^(−(p−1)/2) Σ J[i, j₂…jₚ] x[j₂]…x[jₚ], for J in CP form.

    J[i, j₂…jₚ] = Σₖ output[k, i]·inputs[0, j₂, k] ⋯ inputs[p − 2, jₚ, k].
    """
    x = jnp.asarray(x)
    projections = [x @ factor / math.sqrt(len(factor)) for factor in inputs]
    return math.prod(projections[1:], start=projections[0]) @ output


class TensorTrain(nn.Module):
    """A linear map whose matrix is a tensor train. Its order p is 2.

    Attributes:
        features: the number of outputs.
        rank: the size of the bonds between cores.
        cores: how many cores the input and output widths are factored over.
        use_bias: add a learned bias.
    """

    features: int
    rank: int = 8
    cores: int = 2
    use_bias: bool = True

    @property
    def order(self) -> int:
        return 2

    @nn.compact
    def __call__(self, x: Float[Array, "*batch n"]) -> Float[Array, "*batch features"]:
        ranks = (1, *[self.rank] * (self.cores - 1), 1)
        modes = split(x.shape[-1], self.cores), split(self.features, self.cores)
        init = nn.initializers.lecun_normal(in_axis=(0, 1), out_axis=(2, 3))
        shapes = zip(ranks[:-1], *modes, ranks[1:], strict=True)
        cores = [self.param(f"core_{k}", init, shape) for k, shape in enumerate(shapes)]
        # At a training batch's size, one wide product beats contracting core by core.
        y = x @ tensor_train_matrix(cores)
        return _add_bias(self, y) if self.use_bias else y


class Contraction(nn.Module):
    """The order-p contraction of `contract`, with entries of J near 1 at the start.

    Attributes:
        features: the number of outputs.
        rank: the number of rank-one terms in J.
        order: p. The layer is a homogeneous polynomial of degree p − 1.
        use_bias: add a learned bias.
    """

    features: int
    rank: int = 64
    order: int = 3
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "*batch n"]) -> Float[Array, "*batch features"]:
        if self.order < 2:
            raise ValueError(f"order must be at least 2, got {self.order}")
        n, init = x.shape[-1], nn.initializers.lecun_normal
        # Stored √N times smaller than they are used, so that a dense layer's learning rate suits.
        inputs = self.param("inputs", init(batch_axis=0), (self.order - 1, n, self.rank))
        output = self.param("output", init(), (self.rank, self.features))
        y = contract(math.sqrt(n) * inputs, output, x)
        return _add_bias(self, y) if self.use_bias else y


def _add_bias(module: nn.Module, y: Array) -> Array:
    return y + jnp.broadcast_to(module.param("bias", nn.initializers.zeros, y.shape[-1:]), y.shape)
