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
        return np.concatenate(
            [((c - self.mean) / self.std).astype(np.float32) for c in in_float64(x)]
        )


def in_float64(x: np.ndarray) -> Iterator[np.ndarray]:
    rows = max(CHUNK // math.prod(x.shape[1:]), 1)
    for start in range(0, len(x), rows):
        chunk = x[start : start + rows]
        yield chunk.reshape(len(chunk), -1).astype(np.float64)
