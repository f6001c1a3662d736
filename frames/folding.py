"""Folds an average over frames into the weights of one layer."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from frames import clipping, wrapped
from frames.arrays import as_float
from frames.kinds import Frames
from frames.rotations import unrotate
from frames.tensors import Contraction, TensorTrain, tensor_train_matrix


class Clipped(nn.Module):
    """A folded layer behind its clip, under the name that it would have in a `Sequential`."""

    layers_1: nn.Module
    limit: clipping.Limit

    def __call__(self, x: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
        y = self.layers_1(clipping.clip(x, self.limit))
        return y.astype(wrapped.output_dtype(self.layers_1, x, None))


def fold(layer: nn.Module, frames: Frames) -> tuple[nn.Module, dict[str, Any]]:
    """A module and its parameters that compute the mean over r of Rᵣᵀ·layer(Rᵣx).

    A tensor train becomes one dense matrix, and so loses its compression. A contraction of rank K
    becomes one of rank R·K.

    Args:
        layer: a bound `TensorTrain` or `Contraction`.
        frames: its frames.
    """
    count, n = frames.shape

    def turn(rows: Float[Array, "*rows n"]) -> Float[Array, "count *rows n"]:
        return unrotate(frames, jnp.broadcast_to(as_float(rows), (count, *rows.shape)))

    if type(layer) is TensorTrain:  # not a subclass, which may compute something else
        cores, bias = layer.weights(n)
        kernel = frames.exact().conjugate(tensor_train_matrix(jax.tree.map(as_float, cores)))
        return nn.Dense(n, parent=None), {"kernel": kernel, "bias": turn(bias).mean(0)}
    if type(layer) is Contraction:
        params = layer.variables["params"]
        folded = {
            "inputs": jnp.concatenate(turn(params["inputs"].mT), axis=1).mT,
            "output": jnp.concatenate(turn(params["output"])) / count,
            "bias": turn(params["bias"]).mean(0),
        }
        return Contraction(n, count * layer.rank, layer.order, parent=None), folded
    raise ValueError(f"layer must be a TensorTrain or a Contraction to fold, got {type(layer)}")
