"""Shifts and scales inputs or targets."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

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
        with np.errstate(over="ignore"):
            chunks = [(chunk / self.std).astype(np.float32) for chunk in deviations(x, self.mean)]
        return np.concatenate(chunks)


def deviations(x: np.ndarray, origin: np.ndarray | float) -> Iterator[np.ndarray]:
    """x − origin in float64, for a few flattened examples at a time."""
    rows = max(CHUNK // math.prod(x.shape[1:]), 1)
    for start in range(0, len(x), rows):
        chunk = x[start : start + rows]
        chunk = chunk.reshape(len(chunk), -1)
        if chunk.dtype.kind in "iu" and chunk.itemsize == 8:
            lost = np.where(np.abs(chunk) > 2**53, chunk % 2**11, 0)  # what float64 would round off
            yield (chunk - lost).astype(np.float64) - origin + lost
        else:
            yield chunk.astype(np.float64) - origin


def is_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether examples of this shape are images such as `[3, 32, 32]`."""
    return len(shape) == 3 and shape[0] <= 4 < shape[-1]
