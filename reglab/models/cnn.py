"""A small residual CNN that can hold any of the three layers. Copy this file to start your own."""

import flax.linen as nn
from jaxtyping import Array, Float

import bhreg
import frames
import poissonrf


class Residual(nn.Module):
    """Halves the image's sides, and then adds two convolutions to it."""

    width: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        def convolve(x: Array, strides: int = 1) -> Array:
            y = nn.Conv(self.width, (3, 3), strides, use_bias=False)(x)
            return nn.BatchNorm(not train, momentum=0.9, axis_name="devices")(y)

        shortcut = nn.Dense(self.width)(nn.avg_pool(x, (2, 2), (2, 2), "SAME"))
        return nn.relu(shortcut + convolve(nn.relu(convolve(x, 2))))


class ResNet(nn.Module):
    """From images to features, for a `dense` block to read.

    Attributes:
        widths: the channels of the first convolution, and of each residual block.
        features: the width of the hidden layer after them.
        dropout: its rate.
        layer: "frames", "poisson" or "polynomial", to follow that hidden layer.
    """

    widths: tuple[int, ...] = (16, 32, 64)
    features: int = 128
    dropout: float = 0.2
    layer: str | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "batch height width *channels"], train: bool) -> Array:
        x = nn.relu(nn.Conv(self.widths[0], (3, 3))(x.reshape(*x.shape[:3], -1)))
        for width in self.widths[1:]:
            x = Residual(width)(x, train)
        x = nn.Dense(self.features, use_bias=False)(x.reshape(len(x), -1))
        x = nn.relu(nn.BatchNorm(not train, momentum=0.9, axis_name="devices")(x))
        return method_layer(self.layer, nn.Dropout(self.dropout, deterministic=not train)(x))


def method_layer(name: str | None, x: Array) -> Array:
    """One of the three layers on the last axis, as a part of the compact module that calls this."""
    match name:
        case None:
            return x
        case "frames":
            return nn.relu(frames.FrameAverage(frames.TensorTrain(x.shape[-1]))(x))
        case "poisson":
            rates = poissonrf.rates_for(atoms=64, active=4)
            return poissonrf.PoissonFeatures(poissonrf.ProductKernel(64), x.shape[-1], rates)(x)
        case "polynomial":
            basis = bhreg.full_basis(n=16, degree=4, support=2, lower_degrees=True)
            return bhreg.Polynomial(basis, features=16)(nn.Dense(basis.n)(x))
    raise ValueError(f"layer must be frames, poisson, polynomial or null, got {name!r}")
