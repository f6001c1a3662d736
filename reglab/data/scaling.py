"""Standardises inputs and regression targets with the training split's statistics."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from reglab.data.config import Standardize

CHUNK = 2**20  # numbers widened to float64 at a time


class Scaling(NamedTuple):
    """(x − mean)/std, for flattened examples."""

    mean: Float[np.ndarray, " width"]
    std: Float[np.ndarray, " width"]

    @classmethod
    def identity(cls, width: int) -> "Scaling":
        return cls(np.zeros(width), np.ones(width))

    def apply(self, x: np.ndarray) -> Float[np.ndarray, "examples width"]:
        """Subtracts in float64, so that a large offset such as a timestamp's costs no precision."""
        return np.concatenate([((c - self.mean) / self.std).astype(np.float32) for c in _chunks(x)])


def fit(x: np.ndarray, mode: Standardize) -> Scaling:
    """The scaling of examples `x`, unflattened so that their shape shows their channels."""
    shape = x.shape[1:]
    if mode == "none":
        return Scaling.identity(math.prod(shape))
    pooled = _pooled_axes(x, mode)

    def average(chunks: Iterator[np.ndarray]) -> np.ndarray:
        means = np.reshape(sum(chunk.sum(0) for chunk in chunks), shape) / len(x)
        return np.broadcast_to(means.mean(pooled, keepdims=True), shape).ravel()

    mean = average(_chunks(x))
    mean = mean + average(chunk - mean for chunk in _chunks(x))  # takes out the rounding error
    std = np.sqrt(average((chunk - mean) ** 2 for chunk in _chunks(x)))
    return Scaling(mean, np.where(std > 1e-14 * np.abs(mean), std, 1.0))  # constants keep scale 1


def _pooled_axes(x: np.ndarray, mode: Standardize) -> tuple[int, ...]:
    """The axes of one example whose entries share a mean and a scale."""
    shape, axes = x.shape[1:], tuple(range(x.ndim - 1))
    if mode == "auto":
        is_table = sum(size > 1 for size in shape) <= 1 and x.dtype != np.uint8
        mode = "columns" if is_table else "channels" if len(shape) > 2 else "global"
    if mode == "channels":
        channels_first = len(shape) == 3 and shape[0] <= 4 < shape[-1]
        return axes[1:] if channels_first else axes[:-1]
    return axes if mode == "global" else ()


def _chunks(x: np.ndarray) -> Iterator[np.ndarray]:
    rows = max(CHUNK // math.prod(x.shape[1:]), 1)
    for start in range(0, len(x), rows):
        chunk = x[start : start + rows]
        yield chunk.reshape(len(chunk), -1).astype(np.float64)
