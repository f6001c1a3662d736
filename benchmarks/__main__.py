"""Times value and gradient of every feature beside its peers, and prints Markdown tables."""

import argparse
import importlib
import os
import sys

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # several processes share a GPU

import jax

from benchmarks import groups, startup, timing


def main() -> None:
    names = [*groups.GROUPS, "startup"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*names, "formulas"], default=names)
    chosen = parser.parse_args().only
    if "startup" in chosen:
        print("## startup\n\n| Command | s |\n| --- | --- |")
        print(*(f"| {name} | {taken:.2f} |" for name, taken in startup.times()), "", sep="\n")
    if "formulas" in chosen:  # only on request, since its peers take half an hour
        importlib.import_module("benchmarks.formulas").report()
    rate, device = timing.product_rate(), jax.devices()[0].device_kind
    print(f"JAX {jax.__version__} on {device} multiplies matrices at {rate / 1e9:,.0f} GFLOP/s.")
    chosen = [name for name in chosen if name in groups.GROUPS]
    batches = [[name] for name in chosen] if timing.ON_CPU else [chosen]
    if failed := [name for batch in batches for name in groups.print_tables(batch, rate)]:
        sys.exit(f"These failed, as shown above: {', '.join(failed)}")


if __name__ == "__main__":
    main()
