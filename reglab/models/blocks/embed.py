"""The block that looks up a vector for each id."""

from typing import Literal, Self

import flax.linen as nn
import numpy as np

from reglab.base.errors import UsageError
from reglab.base.schema import Size
from reglab.models.blocks.base import Block, Place, Shape


class Embed(Block):
    takes = "ids"
    type: Literal["embed"]
    features: Size
    vocabulary: Size | None = None

    def resolved(self, place: Place) -> Self:
        """Only a task of tokens knows its vocabulary, and leaves its inputs as they are."""
        if self.vocabulary or not np.issubdtype(place.sample.dtype, np.integer):
            ids, size = np.asarray(place.sample), self.vocabulary or 0
            if (ids % 1).any() or not 0 <= ids.min() <= ids.max() < size:
                raise UsageError(
                    "embed takes whole numbers from 0 to under its `vocabulary`: set "
                    "data.task=tokens, or else that key and data.standardize=none"
                )
        return self

    def build(self, shape: Shape, targets: int) -> nn.Module:
        return nn.Embed(self.vocabulary or targets, self.features)
