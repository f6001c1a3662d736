"""Standardises inputs and regression targets with the training split's statistics."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from reglab.base.scaling import Scaling, deviations, is_channels_first
from reglab.data.config import Standardize

PIXELS = 64  # a flat array of bytes with fewer columns is a table
MIXED = 20  # a column this many times narrower than the whole is in other units


def fit(x: np.ndarray, mode: Standardize) -> Scaling:
    """The scaling of examples `x`, unflattened so that their shape shows their channels."""
    shape = x.shape[1:]
    if mode == "none":
        return Scaling.identity(math.prod(shape))
    pooled = _pooled_axes(x, mode)

    def average(chunks: Iterator[np.ndarray]) -> np.ndarray:
        means = np.reshape(sum(chunk.sum(0) for chunk in chunks), shape) / len(x)
        return np.broadcast_to(means.mean(pooled, keepdims=True), shape).ravel()

    def extreme(reduce: Callable[..., np.ndarray]) -> np.ndarray:
        values = reduce(x, (0, *(axis + 1 for axis in pooled)), keepdims=True)[0]
        return np.broadcast_to(values, shape).ravel()

    low, high = extreme(np.min), extreme(np.max)
    # In units of a power of two, which round nothing, no sum or square overflows or vanishes.
    unit = np.ldexp(0.5, np.frexp(np.abs(np.array([low, high], np.float64)).max(0))[1])
    mean = unit * average(chunk / unit for chunk in deviations(x, 0))
    mean += unit * average(chunk / unit for chunk in deviations(x, mean))  # the rounding error
    std = unit * np.sqrt(average((chunk / unit) ** 2 for chunk in deviations(x, mean)))
    rounding = 1e-14 * np.abs(mean)
    varies = std > rounding if x.dtype.kind == "f" else low < high
    return Scaling(mean, np.where(varies, std, np.maximum(rounding, 1)))


def _pooled_axes(x: np.ndarray, mode: Standardize) -> tuple[int, ...]:
    """The axes of one example whose entries share a mean and a scale."""
    shape, axes = x.shape[1:], tuple(range(x.ndim - 1))
    mode = _mode_for(x) if mode == "auto" else mode
    if mode == "channels":
        return axes[1:] if is_channels_first(shape) else axes[:-1]
    return axes if mode == "global" else ()


def _mode_for(x: np.ndarray) -> Standardize:
    """What has the shape of a grey image, or of a flat one, shares a scale if its ranges agree."""
    is_flat, is_bytes = sum(size > 1 for size in x.shape[1:]) <= 1, x.dtype == np.uint8
    if is_flat and not (is_bytes and x[0].size >= PIXELS):
        return "columns"
    if x.ndim > 3:
        return "channels"
    columns = x.reshape(-1, x[0].size if is_flat else x.shape[-1])
    low, high = columns.min(0).astype(float), columns.max(0).astype(float)
    ranges = np.sort((high - low)[high > low])
    # An image's corners are nearly blank, so among bytes a quarter of the columns must be narrow.
    if len(ranges) and MIXED * ranges[len(ranges) // 4 * is_bytes] < high.max() - low.min():
        return "columns" if is_flat else "channels"
    return "global"
