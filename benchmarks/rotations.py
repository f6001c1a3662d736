"""The cases of `frames`."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

import frames
from benchmarks.timing import (
    BFLOAT16_TOLERANCE,
    ON_CPU,
    Case,
    Contender,
    bfloat16,
    normal,
    with_gradient,
)

COUNT = 4


def dense_average(f: Callable, matrices: Any, x: Any) -> Any:
    """Two wide products, with the mean inside the second. It takes PyTorch's tensors too."""
    wide = matrices.reshape(-1, n := x.shape[1])
    return f((x @ wide.T).reshape(-1, n)).reshape(len(x), -1) @ wide / COUNT


def rotation() -> Iterator[Case]:
    if not ON_CPU:
        yield from (_average(4096, 4096, narrow=narrow) for narrow in (True, False))
        yield _average(1024, 16384, narrow=True)
        return
    for n, batch in [(64, 32), *((n, 128) for n in (256, 784, 1024, 2048, 4096)), (3000, 512)]:
        yield _average(n, batch)
    yield _average(1024, 128, "permutation")


def tensor_layers() -> Iterator[Case]:
    if not ON_CPU:
        yield from (_tensor_train(*size) for size in [(1024, 16384), (16384, 1024)])
        return
    for n, rows in [(256, 512), (1024, 512), (256, 16), (784, 128), (4096, 128)]:
        yield _tensor_train(n, rows)
    for n, rank, rows in [(64, 16, 32), (1024, 256, 512)]:
        layer, x = frames.Contraction(n, rank), normal(rows, n)
        trained = jax.jit(layer.init)(jax.random.key(0), x), x
        ours = with_gradient(lambda x, layer=layer: layer.apply(*x), trained)
        work = f"`Contraction`, order 3, rank {rank}, N = {n:,}, {rows} rows"
        yield Case(work, ours, flops=18 * rows * n * rank)


def framed_layers() -> Iterator[Case]:
    for n, batch in [(256, 128), (1024, 256)] if ON_CPU else [(4096, 4096)]:
        yield _framed(frames.TensorTrain(n), batch)
        yield _framed(frames.Contraction(n), batch)
    for n, batch in [(256, 128), (1024, 512), (4096, 512)] if ON_CPU else []:
        x, b = normal(batch, n), frames.block_size(n, 2)
        ours = with_gradient(lambda x: frames.penalty({}, x)[0], x)
        top_k = with_gradient(
            lambda x, b=b: (jax.lax.top_k(x**2, b)[0].sum(1) / (x**2).sum(1)).mean(), x
        )
        yield Case(f"default penalty, N = {n:,}, batch {batch}", ours, {"`lax.top_k`": top_k})


@jax.jit
def _matrices(rotations: frames.Frames) -> Array:
    return frames.rotate(rotations, jnp.eye(rotations.shape[1])).mT


def _dense(f: Callable, trained: Any, matrices: Array) -> dict[str, Contender]:
    """`f(trained, matrices)`, with the frames as constants, or on an accelerator in bfloat16."""
    if ON_CPU:
        return {"dense frames": with_gradient(lambda trained: f(trained, matrices), trained)}
    peer = with_gradient(f, *bfloat16((trained, matrices)), tolerance=BFLOAT16_TOLERANCE)
    return {"dense frames in bfloat16": peer}


def _average(n: int, batch: int, kind: frames.Kind = "hadamard", narrow: bool = False) -> Case:
    rotations, x = frames.sample(jax.random.key(0), n, COUNT, kind=kind), normal(batch, n)
    matrices = _matrices(rotations)
    ours = with_gradient(
        lambda x, r: frames.average(jnp.tanh, r, x), bfloat16(x) if narrow else x, rotations
    )
    peers = _dense(lambda x, m: dense_average(jnp.tanh, m, x), x, matrices)
    if not ON_CPU and importlib.util.find_spec("torch"):
        from benchmarks import pytorch

        peers["the same in compiled PyTorch"] = pytorch.with_gradient(
            lambda x, m: dense_average(lambda y: y.tanh(), m, x),
            *bfloat16((x, matrices)),
            tolerance=BFLOAT16_TOLERANCE,
        )
    work = f"`average` of tanh, 4 {kind} frames, N = {n:,}, batch {batch:,}"
    return Case(work + ", bfloat16" * narrow, ours, peers)


def _tensor_train(n: int, rows: int) -> Case:
    layer, x = frames.TensorTrain(n, rank=8), normal(rows, n)
    params = jax.jit(layer.init)(jax.random.key(0), x)["params"]
    ours = with_gradient(lambda x: layer.apply({"params": x[0]}, x[1]), (params, x))
    peers = {}
    if importlib.util.find_spec("tltorch"):
        from benchmarks import pytorch

        for mode in ("factorized", "reconstructed"):
            peers[f"TensorLy-Torch, {mode}"] = pytorch.tensor_train(params, x, mode)
    return Case(f"`TensorTrain`, rank 8, N = {n:,}, {rows:,} rows", ours, peers)


def _framed(inner: Any, batch: int) -> Case:
    layer, x = frames.FrameAverage(inner, COUNT), normal(batch, inner.features)
    variables = jax.jit(layer.init)(jax.random.key(0), x)
    trained, constants = (variables["params"], x), variables["constants"]

    def ours(x: Any, constants: Any) -> Any:
        return layer.apply({"params": x[0], "constants": constants}, x[1])

    def dense(x: Any, matrices: Array) -> Array:
        f = functools.partial(inner.apply, {"params": x[0]["layer"]})
        return dense_average(f, matrices, x[1])

    peers = _dense(dense, trained, _matrices(constants["frames"]))
    work = f"`FrameAverage` of a `{type(inner).__name__}`, N = {inner.features:,}, batch {batch:,}"
    if not ON_CPU:
        work, trained = f"{work}, bfloat16", bfloat16(trained)
    return Case(work, with_gradient(ours, trained, constants), peers)
