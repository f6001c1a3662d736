"""The cases of train.py, on random images of MNIST's shape."""

import importlib.util
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

import train
from benchmarks.timing import ON_CPU, Case, Contender
from reglab import data
from reglab.base import devices
from reglab.config import configfile
from reglab.models.cnn import ResNet
from reglab.models.optimizer import Optimizer
from reglab.run.workdir import Workdir

STEPS = 100
_cnn_loop: Contender


def steps() -> Iterator[Case]:
    dataset = _images()
    for batch, width in (
        [(128, 256), (32, 64), (1024, 1024)] if ON_CPU else [(128, 256), (8192, 8192)]
    ):
        yield _mlp(dataset, batch, width)
    yield from _cnn(dataset)  # last, since it changes how this process allocates


def penalties() -> Iterator[Case]:
    dataset = _images()
    for name, index in {"bh": 2, "frames": 2, "poisson": 1}.items():
        plain = {"no penalty": _steps(_trainer(dataset, name, f"model.{index}.penalty=null"))}
        for preset in ("default", "specified") if ON_CPU else ("default",):
            ours = _steps(_trainer(dataset, name, f"model.{index}.penalty={preset}"))
            yield Case(f"a step of `{name}`, {preset} penalty", ours, parts=plain)
    if ON_CPU:
        bare = _trainer(dataset, "combined", *(f"model.{k}.penalty=null" for k in (2, 3, 5)))
        ours = _steps(_trainer(dataset, "combined"))
        yield Case("a step of `combined`", ours, parts={"no penalty": _steps(bare)})


def streaming() -> Iterator[Case]:
    """From a memory-mapped .npy file."""
    for name, count in {"mlp": STEPS, "cnn": 10 if ON_CPU else STEPS}.items():
        streamed, resident = (_steps(_trainer(_images(s), name), count) for s in (True, False))
        yield Case(f"a streamed step of `{name}`", streamed, parts={"a resident one": resident})


def _images(stream: bool = False) -> data.Dataset:
    with tempfile.TemporaryDirectory() as folder:
        rng = np.random.default_rng(0)
        x, y = rng.integers(0, 256, (60_000, 28, 28), np.uint8), rng.integers(0, 10, 60_000)
        np.save(Path(folder, "x"), x)
        np.save(Path(folder, "y"), y)
        return data.load(data.DataConfig(path=Path(folder), test=10, stream=stream, sample=8192), 0)


def _trainer(dataset: data.Dataset, name: str, *overrides: str) -> tuple[train.Trainer, float]:
    config, began = configfile.load(name, ["steps=1e6", *overrides]), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        workdir = Workdir(config.model_copy(update={"workdir": Path(folder)}), dataset, None)
        return train.Trainer(workdir), time.perf_counter() - began


def _steps(timed: tuple[train.Trainer, float], count: int = 50) -> Contender:
    trainer, seconds = timed
    memory = trainer.lowered.compile().memory_analysis()
    peak = memory.argument_size_in_bytes + memory.temp_size_in_bytes if memory else None
    starts = itertools.count(0, count)

    def call() -> list[Any]:
        return [trainer.advance(start := next(starts), start + count)["loss"]]

    return Contender(call, seconds, peak, count)


def _mlp(dataset: data.Dataset, batch: int, width: int) -> Case:
    count = STEPS if batch < 1024 else 5 if ON_CPU else 20
    timed = _trainer(dataset, "mlp", f"batch_size={batch}", f"model.0.features={width}")
    settings = timed[0].config.optimizer.planned(timed[0].config.steps)
    params = list(jax.device_get(timed[0].state.variables["params"]).values())
    batches = _batches(dataset, count, batch)
    peers = {"a Flax loop": _flax_mlp(params, batches, settings.build())}
    if importlib.util.find_spec("torch"):
        from benchmarks import pytorch

        rates = settings.learning_rate(np.arange(count)).tolist()
        peers["PyTorch with fused Adam" + " in a CUDA graph" * (not ON_CPU)] = pytorch.mlp_steps(
            params, batches, rates, settings.weight_decay or 0
        )
    flops = batch * width * (4 * 784 + 6 * 10)
    return Case(
        f"a step of `mlp`, width {width:,}, batch {batch:,}",
        _steps(timed, count),
        peers,
        flops=flops,
    )


def _cnn(dataset: data.Dataset, count: int = 10) -> Iterator[Case]:
    """The Flax loop has a process of its own, with the allocator as a user's script has it."""
    timed = trainer, _ = _trainer(dataset, "cnn", "model.0.options.dropout=0")
    optimizer = trainer.config.optimizer.planned(trainer.config.steps)
    start = jax.device_get(trainer.state.variables), _batches(dataset, count, 128), optimizer
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_cnn, start) as pool:
        loop = Contender(lambda: pool.submit(_call_cnn).result(), repeats=count)
        yield Case("a step of `cnn`", _steps(timed, count), {"a Flax loop": loop})


def _start_cnn(variables: Any, batches: list[Any], optimizer: Optimizer) -> None:
    def forward(params: Any, stats: Any, x: jax.Array) -> tuple[Any, Any]:
        own, images = {"params": params["model.0"], "batch_stats": stats}, x.reshape(-1, 28, 28)
        hidden, changed = devices.on_one_device(  # its batch norm names the trainer's axis
            lambda: ResNet(dropout=0).apply(own, images, True, mutable="batch_stats")
        )
        return nn.Dense(10).apply({"params": params["model.1"]}, hidden), changed["batch_stats"]

    global _cnn_loop
    stats = variables["batch_stats"]["model.0"]
    _cnn_loop = _flax_steps(forward, variables["params"], stats, batches, optimizer.build())


def _call_cnn() -> Any:
    return _cnn_loop.call()


def _batches(dataset: data.Dataset, count: int, size: int) -> list[Any]:
    taken = map(dataset.take, dataset.train_batches(0, count, size))
    return [(np.asarray(x, np.float32), np.asarray(y)) for x, y in taken]


def _flax_mlp(
    params: Any, batches: list[Any], optimizer: optax.GradientTransformation
) -> Contender:
    layers: list[Any] = [nn.Dense(len(layer["bias"])) for layer in params]

    def forward(params: Any, stats: None, x: jax.Array) -> tuple[Any, None]:
        hidden = nn.relu(layers[0].apply({"params": params[0]}, x))
        return layers[1].apply({"params": params[1]}, hidden), None

    return _flax_steps(forward, params, None, batches, optimizer)


def _flax_steps(
    forward: Callable,
    params: Any,
    stats: Any,
    batches: list[Any],
    optimizer: optax.GradientTransformation,
) -> Contender:
    """One jitted call a step, on batches that are on the device already."""

    def loss(params: Any, stats: Any, x: jax.Array, y: jax.Array) -> tuple[jax.Array, Any]:
        logits, stats = forward(params, stats, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), stats

    @jax.jit
    def step(params: Any, stats: Any, moments: Any, x: jax.Array, y: jax.Array) -> Any:
        (value, stats), grads = jax.value_and_grad(loss, has_aux=True)(params, stats, x, y)
        updates, moments = optimizer.update(grads, moments, params)
        return (optax.apply_updates(params, updates), stats, moments), value

    state, resident = jax.device_put(((params, stats, optimizer.init(params)), batches))

    def call() -> list[np.ndarray]:
        nonlocal state
        losses = []
        for x, y in resident:
            state, value = step(*state, x, y)
            losses.append(value)
        return [np.array(jax.device_get(losses))]

    return Contender(call, repeats=len(batches))
