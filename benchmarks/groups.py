"""Runs each group of cases in a process of its own, and prints its table."""

import contextlib
import multiprocessing
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, wait

import jax

from benchmarks import polynomials, random_features, rotations, timing, trainer

GROUPS = {
    "polynomial": polynomials.evaluation,
    "bh": polynomials.penalties,
    "rotation": rotations.rotation,
    "tensor": rotations.tensor_layers,
    "frames": rotations.framed_layers,
    "features": random_features.features,
    "energy": random_features.energies,
    "penalties": trainer.penalties,
    "data": trainer.streaming,
    "trainer": trainer.steps,
}
HEADING = ["Work", "ms", "Against", "Of the rate", "Compile, s", "Peak, MB"]
_cases: Iterator[timing.Case]
_case: timing.Case | None


def print_tables(names: list[str], rate: float) -> list[str]:
    """The groups each compile a case, all at once, and then take turns to time it.

    Each row also goes to stderr as it is measured. Returns the groups in which something failed.
    """
    rows: dict[str, list[list[str]]] = {name: [] for name in names}
    failed, spawn = [], multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = {n: stack.enter_context(ProcessPoolExecutor(1, spawn, _start, (n,))) for n in names}
        while pools:
            built = {name: pool.submit(_build) for name, pool in pools.items()}
            wait(built.values())
            for name, has_case in built.items():
                try:
                    if has_case.exception() or not has_case.result():
                        pools.pop(name).shutdown(wait=False)
                    if has_case.result():
                        rows[name].append(pools[name].submit(_measure, rate).result())
                        print(*rows[name][-1], sep="; ", file=sys.stderr)
                except Exception:  # the other cases are still worth their time
                    traceback.print_exc()
                    failed.append(name)
    for name in names:
        lines = [f"| {' | '.join(cells)} |" for cells in [HEADING, ["---"] * 6, *rows[name]]]
        print(f"\n## {name}\n", *lines, sep="\n", flush=True)
    return failed


def _start(name: str) -> None:
    global _cases
    jax.config.update("jax_enable_compilation_cache", False)
    _cases = GROUPS[name]()


def _build() -> bool:
    global _case
    _case = None  # frees the last one's arrays
    _case = next(_cases, None)
    return _case is not None


def _measure(rate: float) -> list[str]:
    assert _case is not None
    return row(_case, rate)


def row(case: timing.Case, rate: float) -> list[str]:
    timing.check(case)
    peers, parts = case.peers or {}, case.parts or {}
    ours, *others = timing.seconds([case.ours, *peers.values(), *parts.values()])
    times = dict(zip([*peers, *parts], others, strict=True))
    ratios = [f"**{figure(times[name] / ours)}×** as fast as {name}" for name in peers]
    ratios += [f"**{figure(ours / times[name])}×** the time of {name}" for name in parts]
    return [
        case.work,
        figure(1000 * ours),
        "; ".join(ratios),
        f"{case.flops / ours / rate:.0%}" if case.flops else "",
        f"{case.ours.compile_seconds:.1f}" if case.ours.compile_seconds else "",
        figure(case.ours.peak_bytes / 1e6) if case.ours.peak_bytes else "",
    ]


def figure(x: float) -> str:
    return f"{x:,.0f}" if x >= 20 else f"{x:.1f}" if x >= 2 else f"{x:.2f}"
