"""The cases of `frames`."""

import importlib.util
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

import frames
from benchmarks.timing import Case, normal, with_gradient

COUNT = 4


def dense_average(f: Any, matrices: Array, x: Array) -> Array:
    return jnp.einsum("rbi,rij->rbj", jax.vmap(f)(jnp.einsum("rij,bj->rbi", matrices, x)), matrices)


def rotation() -> Iterator[Case]:
    for n, batch in [(64, 32), *((n, 128) for n in (256, 784, 1024, 2048, 4096)), (3000, 512)]:
        yield _rotation(n, batch)
    yield _rotation(1024, 128, "permutation")


def tensor_layers() -> Iterator[Case]:
    for n, rows in [(256, 512), (1024, 512), (256, 16), (784, 128), (4096, 128)]:
        yield _tensor_train(n, rows)
    for n, rank, rows in [(64, 16, 32), (1024, 256, 512)]:
        layer, x = frames.Contraction(n, rank), normal(rows, n)
        trained = jax.jit(layer.init)(jax.random.key(0), x), x
        ours = with_gradient(lambda x, layer=layer: layer.apply(*x), trained)
        work = f"`Contraction`, order 3, rank {rank}, N = {n:,}, {rows} rows"
        yield Case(work, ours, flops=18 * rows * n * rank)


def framed_layers() -> Iterator[Case]:
    for n, batch in [(256, 128), (1024, 256)]:
        yield _framed("`TensorTrain`", frames.TensorTrain(n), n, batch)
        yield _framed("`Contraction`", frames.Contraction(n), n, batch)
    for n, batch in [(256, 128), (4096, 512)]:
        x, b = normal(batch, n), frames.block_size(n, 2)
        ours = with_gradient(lambda x: frames.penalty({}, x)[0], x)
        top_k = with_gradient(
            lambda x, b=b: (jax.lax.top_k(x**2, b)[0].sum(1) / (x**2).sum(1)).mean(), x
        )
        yield Case(f"default penalty, N = {n:,}, batch {batch}", ours, {"`lax.top_k`": top_k})


def _matrices(rotations: frames.Frames) -> Array:
    return frames.rotate(rotations, np.eye(rotations.shape[1], dtype=np.float32)).mT


def _rotation(n: int, batch: int, kind: frames.Kind = "hadamard") -> Case:
    rotations, x = frames.sample(jax.random.key(0), n, COUNT, kind=kind), normal(batch, n)
    # A round trip gives x whatever the frames, so it cannot show that the two are the same.
    np.testing.assert_allclose(
        frames.rotate(rotations, x), x @ (matrices := _matrices(rotations)).mT, atol=1e-4
    )
    ours = with_gradient(lambda x, r: frames.unrotate(r, frames.rotate(r, x)), x, rotations)
    dense = with_gradient(lambda x, m: dense_average(lambda y: y, m, x), x, matrices)
    return Case(
        f"rotate and back, 4 {kind} frames, N = {n:,}, batch {batch}", ours, {"dense frames": dense}
    )


def _tensor_train(n: int, rows: int) -> Case:
    layer, x = frames.TensorTrain(n, rank=8), normal(rows, n)
    params = jax.jit(layer.init)(jax.random.key(0), x)["params"]
    ours = with_gradient(lambda x: layer.apply({"params": x[0]}, x[1]), (params, x))
    peers = {}
    if importlib.util.find_spec("tltorch"):
        from benchmarks import pytorch

        for mode in ("factorized", "reconstructed"):
            peers[f"TensorLy-Torch, {mode}"] = pytorch.tensor_train(params, x, mode)
    return Case(f"`TensorTrain`, rank 8, N = {n:,}, {rows} rows", ours, peers)


def _framed(name: str, inner: Any, n: int, batch: int) -> Case:
    layer, x = frames.FrameAverage(inner, COUNT), normal(batch, n)
    variables = jax.jit(layer.init)(jax.random.key(0), x)
    trained, constants = (variables["params"], x), variables["constants"]

    def ours(x: Any, constants: Any) -> Any:
        return layer.apply({"params": x[0], "constants": constants}, x[1])

    def dense(x: Any, matrices: Array) -> Array:
        variables = {"params": x[0]["layer"]}
        return dense_average(lambda y: inner.apply(variables, y), matrices, x[1]).mean(0)

    peers = {"dense frames": with_gradient(dense, trained, _matrices(constants["frames"]))}
    work = f"`FrameAverage` of a {name}, N = {n:,}, batch {batch}"
    return Case(work, with_gradient(ours, trained, constants), peers)
