"""Layers whose weight tensor is stored in factors."""

import bisect
import functools
import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from frames import devices
from frames.arrays import as_activations
from frames.transform import split

Cores = Sequence[Float[Array, "rank inputs outputs next_rank"]]


def tensor_train_matrix(cores: Cores) -> Float[Array, "inputs outputs"]:
    """W[(i₁…i_d), (o₁…o_d)] = G₁[i₁, o₁] ⋯ G_d[i_d, o_d], a product of small matrices."""
    matrix = cores[0][0]
    for core in cores[1:]:
        joined = jnp.einsum("ior,rjps->ijops", matrix, core)
        matrix = joined.reshape(len(matrix) * core.shape[1], -1, core.shape[3])
    return matrix[..., 0]


def tensor_train(cores: Cores, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
    """x·W. It builds W if that is the cheaper way, and otherwise contracts core by core."""
    inputs, outputs = ([core.shape[axis] for core in cores] for axis in (1, 2))
    rows, tuning = x.size // x.shape[-1], devices.tuning()
    build = (rows + 4 * cores[-1].shape[0]) * math.prod(inputs) * math.prod(outputs)
    chain = sum(c.size * math.prod(inputs[:k] + outputs[k + 1 :]) for k, c in enumerate(cores))
    if build < tuning.wide_speed * rows * chain or not rows:
        return x @ tensor_train_matrix(cores)
    widest = max(len(c) * math.prod(inputs[:k] + outputs[k:]) for k, c in enumerate(cores))
    f, flat = functools.partial(_contract_cores, cores), x.reshape(rows, x.shape[-1])
    if rows * widest > 2 * tuning.held:
        count = math.ceil(rows / max(tuning.held // widest, 8))
        chunks = jnp.pad(flat, ((0, -rows % count), (0, 0))).reshape(count, -1, x.shape[-1])
        y = jax.lax.collapse(jax.lax.map(jax.checkpoint(f), chunks), 0, 2)[:rows]
    else:
        y = f(flat)
    return y.reshape(*x.shape[:-1], math.prod(outputs))


def _contract_cores(cores: Cores, x: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
    """From the last core on, each takes a row's last axes and puts its output in front."""
    rows = len(x)
    for core in reversed(cores):
        rank, inputs, outputs, next_rank = core.shape
        matrix = core.transpose(1, 3, 0, 2).reshape(inputs * next_rank, rank * outputs)
        x = (x.reshape(-1, len(matrix)) @ matrix).reshape(rows, -1, outputs).mT
    return x.reshape(rows, -1)


class TensorTrain(nn.Module):
    """An affine map whose matrix is a tensor train. Its order p is 2.

    Attributes:
        features: the number of outputs.
        rank: the size of the bonds between cores.
        cores: how many cores the input and output widths are factored over.
        dtype: of the output. None infers it from the input and the parameters. The products take
            bfloat16 if it is that, and otherwise at least float32.
        param_dtype: of the parameters. None is JAX's default float.
    """

    features: int
    rank: int = 8
    cores: int = 2
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike | None = None
    order = 2

    def __call__(self, x: Float[Array, "*batch n"]) -> Float[Array, "*batch features"]:
        cores, bias = self.weights(x.shape[-1])
        dtype, (x, bias, *cores) = _promote(self.dtype, x, bias, *cores)
        y = tensor_train(cores, x)
        return (y + jnp.broadcast_to(bias, y.shape)).astype(dtype)

    @nn.compact
    def weights(self, n: int) -> tuple[Cores, Float[Array, " features"]]:
        """The cores and the bias, for inputs of width `n`."""
        if min(self.cores, self.rank) < 1:
            raise ValueError(f"cores and rank must be at least 1, got {self.cores} and {self.rank}")
        ranks = (1, *[self.rank] * (self.cores - 1), 1)
        modes = split(n, self.cores), split(self.features, self.cores)
        init = nn.initializers.lecun_normal(in_axis=(0, 1), out_axis=(2, 3), dtype=self.param_dtype)
        shapes = zip(ranks[:-1], *modes, ranks[1:], strict=True)
        cores = [self.param(f"core_{k}", init, shape) for k, shape in enumerate(shapes)]
        return cores, self.param("bias", nn.initializers.zeros, (self.features,), self.param_dtype)


class Contraction(nn.Module):
    """F(x)ᵢ = N^(−(p−1)/2) Σ J[i, j₂…jₚ] x[j₂]…x[jₚ] plus a bias. The entries of J start near 1.

    J[i, j₂…jₚ] = Σₖ output[k, i]·√N·inputs[0, j₂, k] ⋯ √N·inputs[p − 2, jₚ, k], whose factors are
    stored so that a dense layer's learning rate suits.

    Attributes:
        features: the number of outputs.
        rank: the number of rank-one terms in J.
        order: p. The contraction is a homogeneous polynomial of degree p − 1.
        dtype, param_dtype: as in `TensorTrain`.
    """

    features: int
    rank: int = 64
    order: int = 3
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "*batch n"]) -> Float[Array, "*batch features"]:
        if self.order < 2:
            raise ValueError(f"order must be at least 2, got {self.order}")
        init = functools.partial(nn.initializers.lecun_normal, dtype=self.param_dtype)
        inputs = self.param("inputs", init(batch_axis=0), (self.order - 1, x.shape[-1], self.rank))
        output = self.param("output", init(), (self.rank, self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,), self.param_dtype)
        dtype, (x, inputs, output, bias) = _promote(self.dtype, x, inputs, output, bias)
        y = functools.reduce(jnp.multiply, (x @ factor for factor in inputs)) @ output
        return (y + jnp.broadcast_to(bias, y.shape)).astype(dtype)


def rank_for_budget(layer: TensorTrain | Contraction, n: int, budget: int) -> int:
    """The largest rank at which `layer`, on `n` inputs, has at most `budget` parameters."""

    def parameters(rank: int) -> int:
        init = layer.clone(rank=rank).init
        shapes = jax.eval_shape(lambda: init(jax.random.key(0), jnp.zeros(n)))
        return sum(leaf.size for leaf in jax.tree.leaves(shapes))

    if (least := parameters(1)) > budget:
        raise ValueError(f"budget must be at least {least}, the size at rank 1, got {budget}")
    return bisect.bisect_right(range(1, budget + 1), budget, key=parameters)


def _promote(dtype: DTypeLike | None, *arrays: Array) -> tuple[DTypeLike, list[Array]]:
    """The output's type, as in `nn.Dense`, and the arrays in the type to multiply them in."""
    dtype = nn.dtypes.canonicalize_dtype(*arrays, dtype=dtype)
    return dtype, [as_activations(array, dtype) for array in arrays]
