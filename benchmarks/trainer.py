"""The cases of train.py, on random images of MNIST's shape."""

import importlib.util
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

import train
from benchmarks.timing import Case, Contender
from reglab import data
from reglab.config import configfile
from reglab.run.workdir import Workdir

STEPS = 100


def steps() -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        rng, path = np.random.default_rng(0), Path(folder, "images.npz")
        x, y = rng.integers(0, 256, (60_000, 28, 28), np.uint8), rng.integers(0, 10, 60_000)
        np.savez(path, x_train=x, y_train=y, x_test=x[:10], y_test=y[:10])
        dataset = data.load(data.DataConfig(path=path), 0)
    for batch, width in [(128, 256), (32, 64), (1024, 1024)]:
        yield _mlp(dataset, batch, width)
    for name, index in {"bh": 2, "frames": 2, "poisson": 1}.items():
        plain = {"no penalty": _steps(_trainer(dataset, name, f"model.{index}.penalty=null"))}
        for preset in ("default", "specified"):
            ours = _steps(_trainer(dataset, name, f"model.{index}.penalty={preset}"))
            yield Case(f"a step of `{name}`, {preset} penalty", ours, parts=plain)
    bare = _trainer(dataset, "combined", *(f"model.{index}.penalty=null" for index in (2, 3, 5)))
    ours = _steps(_trainer(dataset, "combined"))
    yield Case("a step of `combined`", ours, parts={"no penalty": _steps(bare)})


def _trainer(dataset: data.Dataset, name: str, *overrides: str) -> tuple[train.Trainer, float]:
    config, began = configfile.load(name, ["precision=float32", *overrides]), time.perf_counter()
    workdir = Workdir(config.with_horizon(config.steps), dataset, None)
    return train.Trainer(workdir, config.build_model(dataset)), time.perf_counter() - began


def _steps(timed: tuple[train.Trainer, float], count: int = 50) -> Contender:
    trainer, seconds = timed
    batches = trainer.data.train_batches(0, count, trainer.config.batch_size)
    memory = train.parallel_steps.lower(*trainer.arguments(batches)).compile().memory_analysis()
    peak = memory.argument_size_in_bytes + memory.temp_size_in_bytes if memory else None
    return Contender(lambda: [trainer.advance(batches)["loss"]], seconds, peak, count)


def _mlp(dataset: data.Dataset, batch: int, width: int) -> Case:
    count = STEPS if batch < 1024 else 5
    timed = _trainer(dataset, "mlp", f"batch_size={batch}", f"model.0.features={width}")
    settings, params = timed[0].config.optimizer, jax.device_get(timed[0].state.variables.params)
    taken = map(dataset.examples.take, dataset.train_batches(0, count, batch))
    batches = [(np.asarray(x, np.float32), np.asarray(y)) for x, y in taken]
    peers = {"a Flax loop": _flax_steps(params, batches, settings.build())}
    if importlib.util.find_spec("torch"):
        from benchmarks import pytorch

        rates = settings.learning_rate()(np.arange(count)).tolist()
        peers["PyTorch with fused Adam"] = pytorch.mlp_steps(
            params, batches, rates, settings.weight_decay
        )
    flops = batch * width * (4 * 784 + 6 * 10)
    return Case(
        f"a step of `mlp`, width {width:,}, batch {batch:,}",
        _steps(timed, count),
        peers,
        flops=flops,
    )


def _flax_steps(
    params: Any, batches: list[Any], optimizer: optax.GradientTransformation
) -> Contender:
    """One jitted call a step, on batches that are on the device already."""
    layers: list[Any] = [nn.Dense(len(layer["bias"])) for layer in params]

    def loss(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        hidden = nn.relu(layers[0].apply({"params": params[0]}, x))
        logits = layers[1].apply({"params": params[1]}, hidden)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    @jax.jit
    def step(state: Any, x: jax.Array, y: jax.Array) -> tuple[Any, jax.Array]:
        value, grads = jax.value_and_grad(loss)(state[0], x, y)
        updates, moments = optimizer.update(grads, state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), value

    state, resident = jax.device_put(((params, optimizer.init(params)), batches))

    def call() -> list[np.ndarray]:
        nonlocal state
        losses = []
        for x, y in resident:
            state, value = step(state, x, y)
            losses.append(value)
        return [np.array(jax.device_get(losses))]

    return Contender(call, repeats=len(batches))
