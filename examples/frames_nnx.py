"""Puts a frame-averaged layer in a Flax NNX model, through NNX's bridge to Linen."""

import jax
import optax
from flax import nnx
from jax import Array

import frames

x = jax.random.normal(jax.random.key(0), (128, 8))
labels = (x[:, 0] * x[:, 1] > 0).astype(int)


class Classifier(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.hidden, self.head = nnx.Linear(8, 36, rngs=rngs), nnx.Linear(36, 2, rngs=rngs)
        layer = frames.FrameAverage(frames.TensorTrain(features=36, rank=4))  # added
        self.layer = nnx.bridge.ToNNX(layer, rngs=rngs).lazy_init(self.hidden(x))  # added

    def __call__(self, x: Array) -> tuple[Array, tuple[Array, frames.Info]]:
        h = nnx.relu(self.hidden(x))
        return self.head(nnx.relu(self.layer(h))), self.layer(h, method="penalty")  # added


@nnx.jit
def step(model: Classifier, optimizer: nnx.Optimizer, weight: float) -> frames.Info:
    def loss(model: Classifier) -> tuple[Array, frames.Info]:
        logits, (value, info) = model(x)  # added
        error = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        return error + weight * value, info  # added

    grads, info = nnx.grad(loss, has_aux=True)(model)
    optimizer.update(model, grads)
    return info


adam, start = optax.adam(0.03), nnx.jit(Classifier)(nnx.Rngs(1))
for weight in (0.0, 1.0):
    model = nnx.clone(start)
    optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)
    for _ in range(60):
        info = step(model, optimizer, weight)
    print(f"weight {weight}: top-b energy {info.top_energy:.3f}")
