"""Regression: how targets are scaled, and how outputs are scored."""

import dataclasses
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Float

from reglab.base.scaling import Scaling
from reglab.base.scores import Row
from reglab.tasks.base import Loss, Task


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Regression(Task):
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

    def for_devices(self, own_loss: Loss | None = None) -> Self:
        """In units of the largest target's spread, whose square may not fit in float32."""
        std = self.scaling.std
        return type(self)(Scaling(0 * std, std / std.max()), own_loss=own_loss)

    def in_units(self, means: Row) -> Row:
        unit = float(self.scaling.std.max())
        return means | {"mse": means["mse"] * unit * unit}

    def default_loss(self, outputs: Float[Array, "*batch outputs"], y: Array) -> Array:
        return ((outputs - y) ** 2).mean(-1)

    def scores(self, outputs: Array, y: Array) -> dict[str, Array]:
        return {
            "loss": self.loss(outputs, y),
            "mse": (((outputs - y) * self.scaling.std) ** 2).mean(-1),
        }
