"""Trains the shipped configs, and each again with one penalty's weight at 0, and prints tables.

Usage: python -m benchmarks.shipped [MNIST_FOLDER [CONFIG ...]]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from reglab import cli, configfile
from reglab.blocks import Penalized

MNIST = ("mlp", "bh", "frames", "poisson", "combined")
STATISTICS = {"bh": "effective_terms", "frames": "top_energy", "poisson": "energy"}


def train(name: str, *overrides: str) -> dict[str, Any]:
    """The summary of a fresh run in a new process, with its whole wall time."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(cli.HOME / "train.py"), name, f"workdir={folder}"]
        began = time.perf_counter()
        subprocess.run([*command, *overrides], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - began
        return json.loads(Path(folder, "summary.json").read_bytes()) | {"seconds": seconds}


def score(summary: dict[str, Any]) -> str:
    if "test_accuracy" in summary:
        return f"{summary['test_accuracy']:.2%}"
    return f"MSE {summary['test_mse']:.3f}"


def main(mnist_folder: str | None = None, *names: str) -> None:
    ablations = []
    print("| Config | Test score | Parameters | Step | Whole run |\n|" + " --- |" * 5)
    for name in names or ("quickstart", "teacher", *MNIST):
        data = [f"data.path={mnist_folder}"] if mnist_folder and name in MNIST else []
        run = train(name, *data)
        sizes = f"{run['parameters']:,} | {run['step_ms']:.2f} ms | {run['seconds']:.0f} s"
        print(f"| `{name}` | {score(run)} | {sizes} |", flush=True)
        for index, block in enumerate(configfile.load(name).model):
            if isinstance(block, Penalized):
                plain = train(name, *data, f"model.{index}.weight=0")
                statistic = f"{block.method}/{STATISTICS[block.method]}"
                values = " → ".join(f"{r[f'test_{statistic}']:.4g}" for r in (plain, run))
                scores = f"{score(plain)} → {score(run)}"
                ablations.append(f"| `{name}` | `{statistic}` | {values} | {scores} |")
    print("\n| Config | Statistic | Weight 0 → shipped | Test score |\n|" + " --- |" * 4)
    print(*ablations, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
