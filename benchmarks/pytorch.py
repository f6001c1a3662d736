"""The optional peers that need PyTorch: pip install '.[peers]'."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.timing import QUEUED, TOLERANCE, Contender

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
torch.backends.cuda.matmul.allow_tf32 = True  # JAX's default


def graphed(work: Callable[[], Any]) -> Callable[[], Any]:
    """`work` as one CUDA graph, which a call replays without waiting. On a CPU, `work` itself.

    It must read and update the same tensors each time, and never wait for the device. It runs once
    before it is recorded, so put back in place any state that this changes.
    """
    if DEVICE != "cuda":
        return work
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        results = work()

    def replay(_: Any = work) -> Any:  # holds on to the tensors that the graph reads
        graph.replay()
        return results

    return replay


def with_gradient(
    f: Callable, trained: Any, *fixed: Any, tolerance: float = TOLERANCE
) -> Contender:
    """`timing.with_gradient` for an `f` of tensors. On a GPU it is compiled, and a CUDA graph."""

    def total(*args: Any) -> Any:
        outputs = f(*args)
        leaves = outputs if isinstance(outputs, tuple) else [outputs]
        return sum(leaf.float().square().sum() for leaf in leaves)

    trained, fixed = jax.tree.map(_tensor, (trained, fixed))
    leaves = [leaf.requires_grad_() for leaf in jax.tree.leaves(trained)]
    program = torch.compile(total, dynamic=False, disable=DEVICE != "cuda")

    def work() -> list[torch.Tensor]:
        value = program(trained, *fixed)
        return [value.detach(), *torch.autograd.grad(value, leaves)]

    return _queued(work, tolerance)


def _queued(work: Callable[[], Any], tolerance: float = TOLERANCE) -> Contender:
    replay = graphed(work)

    def call() -> Any:
        for _ in range(QUEUED):
            results = replay()
        return _ready(results)

    return Contender(call, repeats=QUEUED, tolerance=tolerance)


def tensor_train(params: Any, x: np.ndarray, mode: str) -> Contender:
    """TensorLy-Torch's layer with these parameters. Its cores put outputs before inputs."""
    import tltorch

    cores = [_tensor(params[f"core_{k}"]).transpose(1, 2) for k in range(len(params) - 1)]
    outputs, inputs = (tuple(core.shape[axis] for core in cores) for axis in (1, 2))
    ranks = (*(core.shape[0] for core in cores), 1)
    layer = tltorch.FactorizedLinear(
        inputs, outputs, factorization="blocktt", rank=ranks, implementation=mode, device=DEVICE
    )
    factors, rows = list(layer.weight.factors), _tensor(x).requires_grad_()
    _assign([layer.bias, *factors], [_tensor(params["bias"]), *cores])

    def work() -> Any:
        value = layer(rows).square().sum()
        bias, *grads, last = torch.autograd.grad(value, [layer.bias, *factors, rows])
        return [value.detach(), bias, *(grad.transpose(1, 2) for grad in grads), last]

    return _queued(work)


def mlp_steps(
    params: Any, batches: list[tuple[np.ndarray, np.ndarray]], rates: list[float], decay: float
) -> Contender:
    """A step of fused AdamW on each batch, starting from `params`. It returns the first losses."""
    first, last = (torch.nn.Linear(*p["kernel"].shape).to(DEVICE) for p in params)
    model = torch.nn.Sequential(first, torch.nn.ReLU(), last)
    groups = [
        {"params": [first.weight, last.weight], "weight_decay": decay},
        {"params": [first.bias, last.bias], "weight_decay": 0.0},
    ]
    rate = torch.tensor(0.0, device=DEVICE)
    optimizer = torch.optim.AdamW(groups, rate, fused=True, capturable=DEVICE == "cuda")
    resident = [(_tensor(x), _tensor(y).long()) for x, y in batches]

    def work() -> Any:
        losses = []
        for (x, y), value in zip(resident, rates, strict=True):
            rate.fill_(value)
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(model(x), y)).backward()
            optimizer.step()
            losses.append(loss.detach())
        return [torch.stack(losses)]

    replay = graphed(work)
    _assign(model.parameters(), [_tensor(x) for p in params for x in (p["kernel"].T, p["bias"])])
    for tensor in jax.tree.leaves(list(optimizer.state.values())):
        tensor.zero_()
    return Contender(lambda: _ready(replay()), repeats=len(batches))


def _tensor(x: Any) -> torch.Tensor:
    if (x := np.array(x)).dtype.name == "bfloat16":
        return _tensor(x.astype(np.float32)).bfloat16()
    return torch.tensor(x, device=DEVICE)


def _assign(parameters: Iterator[Any] | list[Any], values: list[torch.Tensor]) -> None:
    with torch.no_grad():
        for parameter, value in zip(parameters, values, strict=True):
            parameter.copy_(value)


def _ready(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return tensors
