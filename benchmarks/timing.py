"""Times contenders side by side, once their results are known to agree."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

ON_CPU = jax.default_backend() == "cpu"
ROUNDS, ROUND_SECONDS = (5, 0.15) if ON_CPU else (3, 0.03)
QUEUED = 1 if ON_CPU else 8  # calls for each wait, since a training loop keeps an accelerator fed
TOLERANCE = 2e-3 if ON_CPU else 2e-2  # an accelerator's default products round their operands
BFLOAT16_TOLERANCE = 0.1


class Contender(NamedTuple):
    """A call that returns when its results are ready, and that does the work `repeats` times.

    As a peer, its results may differ from ours by `tolerance` times each array's largest entry.
    """

    call: Callable[[], Any]
    compile_seconds: float | None = None
    peak_bytes: int | None = None
    repeats: int = 1
    tolerance: float = TOLERANCE


class Case(NamedTuple):
    """One piece of work.

    Attributes:
        work: what it is.
        ours: reglab's way of doing it.
        peers: other ways, whose results must agree with ours.
        parts: lesser work, which ours should cost little more than.
        flops: those that the work needs, for its share of the matrix-product rate.
    """

    work: str
    ours: Contender
    peers: dict[str, Contender] | None = None
    parts: dict[str, Contender] | None = None
    flops: float | None = None


def compiled(f: Callable, *args: Any, tolerance: float = TOLERANCE) -> Contender:
    began, args = time.perf_counter(), jax.device_put(args)
    program = jax.jit(f).lower(*args).compile()
    seconds, memory = time.perf_counter() - began, program.memory_analysis()
    kinds = ("argument", "output", "temp")
    peak = sum(getattr(memory, f"{kind}_size_in_bytes") for kind in kinds) if memory else None

    def call() -> Any:
        for _ in range(QUEUED):
            results = program(*args)
        return jax.block_until_ready(results)

    return Contender(call, seconds, peak, QUEUED, tolerance)


def with_gradient(
    f: Callable, trained: Any, *fixed: Any, tolerance: float = TOLERANCE
) -> Contender:
    """The sum of the squares of `f(trained, *fixed)`, and its gradient in `trained`."""

    def total(*args: Any) -> jax.Array:
        leaves = jax.tree.leaves(f(*args))
        return jnp.asarray(sum((leaf.astype(jnp.float32) ** 2).sum() for leaf in leaves))

    return compiled(jax.value_and_grad(total), trained, *fixed, tolerance=tolerance)


def bfloat16(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x).astype(jnp.bfloat16), tree)


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def check(case: Case) -> None:
    """Compares each contender's first results."""
    results = _arrays(case.ours)
    for name, peer in (case.peers or {}).items():
        for ours, theirs in zip(results, _arrays(peer), strict=True):
            error, largest = np.abs(ours - theirs).max(), np.abs(theirs).max()
            if ours.shape != theirs.shape or not error <= peer.tolerance * largest:
                raise AssertionError(f"{case.work}: {name} is off by {error:.3g} of {largest:.3g}")


def _arrays(contender: Contender) -> list[np.ndarray]:
    leaves = jax.tree.leaves(contender.call())
    return [np.asarray(x.float().cpu() if hasattr(x, "cpu") else x, np.float32) for x in leaves]


def seconds(contenders: Sequence[Contender]) -> list[float]:
    """The median of each. They take turns, so that a drift in the machine's speed hits them all."""
    rounds = [[_turn(contender) for contender in contenders] for _ in range(ROUNDS)]
    return [statistics.median(turns) for turns in zip(*rounds, strict=True)]


def _turn(contender: Contender) -> float:
    """Leaves out the first half of the calls, which pay for the last contender's cache misses."""
    calls: list[float] = []
    while sum(calls) < ROUND_SECONDS:
        began = time.perf_counter()
        contender.call()
        calls.append(time.perf_counter() - began)
    return statistics.median(calls[len(calls) // 2 :]) / contender.repeats


def product_rate() -> float:
    """The best FLOPs a second of a square float32 matrix product, at the default precision."""
    sizes = (512, 1024, 2048) if ON_CPU else (4096,)
    products = [compiled(jnp.matmul, normal(n, n), normal(n, n)) for n in sizes]
    return max(2 * n**3 / taken for n, taken in zip(sizes, seconds(products), strict=True))
