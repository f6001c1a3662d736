"""Blocks that slide a window over the axes before an example's channels."""

from typing import Literal

import flax.linen as nn
from jaxtyping import Array

from reglab.base.schema import Size
from reglab.models.blocks.base import Block, Projection, Shape

Window = Size | tuple[Size, ...]  # one size stands for every axis


class Conv(Projection):
    takes = "image"
    type: Literal["conv"]
    kernel: Window = 3
    strides: Window = 1
    padding: Literal["same", "valid", "circular", "causal"] = "same"

    def view(self, shape: Shape, is_raw: bool) -> Shape:
        return _with_channels(self.kernel, shape, is_raw)

    def build(self, shape: Shape, targets: int) -> nn.Module:
        kernel, strides = _each_axis(self.kernel, shape), _each_axis(self.strides, shape)
        return nn.Conv(self.features or targets, kernel, strides, self.padding.upper())


class Pool(Block):
    takes, learns = "image", False
    type: Literal["pool"]
    kind: Literal["max", "mean"] = "max"
    size: Window | None = 2
    strides: Window | None = None

    def view(self, shape: Shape, is_raw: bool) -> Shape:
        return _with_channels(self.size, shape, is_raw)

    def build(self, shape: Shape, targets: int) -> nn.Module:
        size = _each_axis(self.size or shape[:-1], shape)
        if any(window > length for window, length in zip(size, shape, strict=False)):
            raise ValueError(f"size {size} does not fit in examples of shape {shape}")
        return Pooling(self.kind, size, _each_axis(self.strides or size, shape))


class Pooling(nn.Module):
    kind: str
    size: Shape
    strides: Shape

    def __call__(self, x: Array) -> Array:
        return (nn.max_pool if self.kind == "max" else nn.avg_pool)(x, self.size, self.strides)


def _with_channels(window: Window | None, shape: Shape, is_raw: bool) -> Shape:
    """Raw data with two axes is a grey image, unless the window has only one."""
    axes = len(window) if isinstance(window, tuple) else 2 if is_raw else 1
    return (*shape, 1) if len(shape) <= axes else shape


def _each_axis(window: Window, shape: Shape) -> Shape:
    sizes = window if isinstance(window, tuple) else (window,) * (len(shape) - 1)
    if len(sizes) != len(shape) - 1:
        raise ValueError(f"{list(sizes)} needs an entry for each axis but the last of {shape}")
    return sizes
