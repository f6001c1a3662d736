"""Folds an average over frames into the weights of one layer."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from frames.kinds import Frames
from frames.rotations import unrotate
from frames.tensors import Contraction, TensorTrain, tensor_train_matrix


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
        return unrotate(frames, jnp.broadcast_to(rows, (count, *rows.shape)))

    if type(layer) is TensorTrain:  # not a subclass, which may compute something else
        cores, bias = layer.weights(n)
        kernel = jax.lax.stop_gradient(frames).conjugate(tensor_train_matrix(cores))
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
