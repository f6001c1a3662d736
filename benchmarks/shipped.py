"""Trains the shipped configs, and prints a table.

Usage: python -m benchmarks.shipped [MNIST_FOLDER [CONFIG ...]]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from reglab.base import home

MNIST = ("mlp", "bh", "frames", "poisson", "combined", "cnn")


def train(name: str, *overrides: str) -> dict[str, Any]:
    """The summary of a fresh run in a new process, with its whole wall time."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(home.HOME / "train.py"), name, f"workdir={folder}"]
        began = time.perf_counter()
        subprocess.run([*command, *overrides], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - began
        return json.loads(Path(folder, "summary.json").read_bytes()) | {"seconds": seconds}


def score(summary: dict[str, Any]) -> str:
    if "test_accuracy" in summary:
        return f"{summary['test_accuracy']:.2%}"
    return f"MSE {summary['test_mse']:.3f}"


def main(mnist_folder: str | None = None, *names: str) -> None:
    print("| Config | Test score | Parameters | Step | Whole run |\n|" + " --- |" * 5)
    for name in names or ("quickstart", "teacher", *MNIST):
        data = [f"data.path={mnist_folder}"] if mnist_folder and name in MNIST else []
        run = train(name, *data)
        sizes = f"{run['parameters']:,} | {run['step_ms']:.2f} ms | {run['seconds']:.0f} s"
        print(f"| `{name}` | {score(run)} | {sizes} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
