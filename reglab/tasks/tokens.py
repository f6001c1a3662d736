"""Next-token prediction: a class at each position of a sequence."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from reglab.base.scaling import Scaling
from reglab.tasks.classification import Choice


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tokens(Choice):
    """Output k at a position is the logit of token k coming next. The loss is in nats a token."""

    takes_ids = True
    vocabulary: int = dataclasses.field(metadata={"static": True})

    def __str__(self) -> str:
        return f"next-token prediction, {self.vocabulary:,} tokens"

    @property
    def outputs(self) -> int:
        return self.vocabulary

    def describe(self) -> dict[str, int]:
        return {"vocabulary": self.vocabulary}

    def inputs(self, x: np.ndarray, scaling: Scaling) -> np.ndarray:
        return self.encode(x)

    def encode(self, y: np.ndarray) -> Int[np.ndarray, "examples positions"]:
        if y.dtype.kind not in "iu" or y.ndim != 2 or not 0 <= y.min() <= y.max() < self.vocabulary:
            raise ValueError(f"tokens must be rows of integers from 0 to {self.vocabulary - 1}")
        return y.astype(np.int32)

    def decode(self, logits: Float[np.ndarray, "examples positions tokens"]) -> np.ndarray:
        return logits.argmax(-1)

    def default_loss(self, logits: Array, y: Array) -> Array:
        return super().default_loss(logits, y).mean(-1)
