"""Regression: how targets are scaled, and how outputs are scored."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array, Float

from reglab.base.scaling import Scaling


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Regression:
    """The model predicts scaled targets. `mse` is in the data's own units, and the loss is not."""

    scaling: Scaling

    def __str__(self) -> str:
        return f"regression, {self.outputs} output{'s' * (self.outputs > 1)}"

    @property
    def outputs(self) -> int:
        return len(self.scaling.mean)

    def describe(self) -> dict[str, list]:
        return {"mean": self.scaling.mean.tolist(), "std": self.scaling.std.tolist()}

    def encode(self, y: np.ndarray) -> Float[np.ndarray, "examples outputs"]:
        if y.size != len(y) * self.outputs:
            raise ValueError(f"y must have {self.outputs} targets an example, got shape {y.shape}")
        return self.scaling.apply(y)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        targets = outputs * self.scaling.std + self.scaling.mean
        return targets[:, 0] if self.outputs == 1 else targets

    def loss(self, outputs: Float[Array, "*batch outputs"], y: Array) -> Float[Array, "*batch"]:
        return ((outputs - y) ** 2).mean(-1)

    def scores(self, outputs: Array, y: Array) -> dict[str, Array]:
        return {
            "loss": self.loss(outputs, y),
            "mse": (((outputs - y) * self.scaling.std) ** 2).mean(-1),
        }
