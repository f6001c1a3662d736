"""Times value and gradient of every feature beside its peers, and prints Markdown tables."""

import argparse
import importlib

import jax

from benchmarks import polynomials, random_features, rotations, startup, timing, trainer

GROUPS = {
    "polynomial": polynomials.evaluation,
    "bh": polynomials.penalties,
    "rotation": rotations.rotation,
    "tensor": rotations.tensor_layers,
    "frames": rotations.framed_layers,
    "features": random_features.features,
    "energy": random_features.energies,
    "trainer": trainer.steps,
}
HEADING = ["Work", "ms", "Against", "Of the rate", "Compile, s", "Peak, MB"]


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


def main() -> None:
    names = [*GROUPS, "startup"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*names, "formulas"], default=names)
    chosen = parser.parse_args().only
    if "startup" in chosen:  # first, since this process would hold an accelerator afterwards
        print("## startup\n\n| Command | s |\n| --- | --- |")
        print(*(f"| {name} | {taken:.2f} |" for name, taken in startup.times()), "", sep="\n")
    if "formulas" in chosen:  # only on request, since its peers take half an hour
        importlib.import_module("benchmarks.formulas").report()
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_default_matmul_precision", "highest")  # for the peers too
    rate, device = timing.product_rate(), jax.devices()[0].device_kind
    print(f"JAX {jax.__version__} on {device} multiplies matrices at {rate / 1e9:,.0f} GFLOP/s.")
    for name in filter(GROUPS.__contains__, chosen):
        print(f"\n## {name}\n\n| {' | '.join(HEADING)} |\n|{' --- |' * len(HEADING)}")
        for case in GROUPS[name]():
            print(f"| {' | '.join(row(case, rate))} |", flush=True)


if __name__ == "__main__":
    main()
