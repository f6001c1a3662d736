"""Standardises inputs and regression targets with the training split's statistics."""

import math
from collections.abc import Iterator

import numpy as np

from reglab.base.scaling import Scaling, in_float64
from reglab.data.config import Standardize


def fit(x: np.ndarray, mode: Standardize) -> Scaling:
    """The scaling of examples `x`, unflattened so that their shape shows their channels."""
    shape = x.shape[1:]
    if mode == "none":
        return Scaling.identity(math.prod(shape))
    pooled = _pooled_axes(x, mode)

    def average(chunks: Iterator[np.ndarray]) -> np.ndarray:
        means = np.reshape(sum(chunk.sum(0) for chunk in chunks), shape) / len(x)
        return np.broadcast_to(means.mean(pooled, keepdims=True), shape).ravel()

    mean = average(in_float64(x))
    mean = mean + average(chunk - mean for chunk in in_float64(x))  # takes out the rounding error
    std = np.sqrt(average((chunk - mean) ** 2 for chunk in in_float64(x)))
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
