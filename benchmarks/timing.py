"""Times contenders side by side, once their results are known to agree."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

ROUNDS = 5
ROUND_SECONDS = 0.15
TOLERANCE = 2e-3  # of each array's largest entry


class Contender(NamedTuple):
    """A call that returns when its results are ready, and that does the work `repeats` times."""

    call: Callable[[], Any]
    compile_seconds: float | None = None
    peak_bytes: int | None = None
    repeats: int = 1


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


def compiled(f: Callable, *args: Any) -> Contender:
    began, args = time.perf_counter(), jax.device_put(args)
    program = jax.jit(f).lower(*args).compile()
    seconds, memory = time.perf_counter() - began, program.memory_analysis()
    kinds = ("argument", "output", "temp")
    peak = sum(getattr(memory, f"{kind}_size_in_bytes") for kind in kinds) if memory else None
    return Contender(lambda: jax.block_until_ready(program(*args)), seconds, peak)


def with_gradient(f: Callable, trained: Any, *fixed: Any) -> Contender:
    """The sum of the squares of `f(trained, *fixed)`, and its gradient in `trained`."""

    def total(*args: Any) -> jax.Array:
        return jnp.asarray(sum((leaf**2).sum() for leaf in jax.tree.leaves(f(*args))))

    return compiled(jax.value_and_grad(total), trained, *fixed)


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def check(case: Case) -> None:
    """Compares each contender's first results."""
    results = _arrays(case.ours)
    for name, peer in (case.peers or {}).items():
        for ours, theirs in zip(results, _arrays(peer), strict=True):
            limit, where = TOLERANCE * np.abs(theirs).max(), f"{case.work}, against {name}"
            np.testing.assert_allclose(ours, theirs, 0, limit, equal_nan=False, err_msg=where)


def _arrays(contender: Contender) -> list[np.ndarray]:
    return [
        np.asarray(x.cpu() if hasattr(x, "cpu") else x) for x in jax.tree.leaves(contender.call())
    ]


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
    """The best FLOPs a second of a square float32 matrix product."""
    sizes = (512, 1024, 2048) if jax.default_backend() == "cpu" else (4096, 8192)
    products = [
        compiled(lambda a, b: jnp.matmul(a, b, precision="highest"), normal(n, n), normal(n, n))
        for n in sizes
    ]
    return max(2 * n**3 / taken for n, taken in zip(sizes, seconds(products), strict=True))
