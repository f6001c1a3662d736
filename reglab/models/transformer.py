"""A small causal transformer that can hold any of the three layers."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from reglab.models.cnn import method_layer


class Layer(nn.Module):
    """Attention to earlier positions, and then a network on each position."""

    heads: int
    dropout: float
    layer: str | None

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        width, drop = x.shape[-1], nn.Dropout(self.dropout, deterministic=not train)
        mixed = nn.Dense(3 * width, use_bias=False, name="attend")(nn.RMSNorm()(x))
        query, key, value = mixed.reshape(*x.shape[:2], 3, self.heads, -1).transpose(2, 0, 1, 3, 4)
        seen = jax.nn.dot_product_attention(query, key, value, is_causal=True).reshape(x.shape)
        x += drop(nn.Dense(width, name="merge")(seen))
        hidden = nn.gelu(nn.Dense(4 * width, name="up")(nn.RMSNorm()(x)))
        return x + drop(nn.Dense(width, name="down")(method_layer(self.layer, hidden)))


class Transformer(nn.Module):
    """From the embeddings of tokens to features of each position, for a `dense` block to read.

    Attributes:
        depth: the number of layers.
        heads: of attention; they must divide the embedding's width.
        dropout: its rate.
        layer: "frames", "poisson" or "polynomial", to follow the hidden units of each layer.
    """

    depth: int = 2
    heads: int = 4
    dropout: float = 0.0
    layer: str | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "batch positions width"], train: bool) -> Array:
        if x.ndim != 3 or x.shape[-1] % self.heads:
            raise ValueError(f"it needs an embed block whose features {self.heads} heads divide")
        x += self.param("positions", nn.initializers.normal(0.02), x.shape[1:])[None]
        for _ in range(self.depth):
            x = Layer(self.heads, self.dropout, self.layer)(x, train)
        return nn.RMSNorm()(x)
