"""Compares forms of the frames and Poisson penalties on MNIST over three seeds, and prints tables.

Usage: python benchmarks/seeds.py [MNIST_FOLDER]
"""

import statistics
import sys

from shipped import train

SEEDS = range(3)
PLAIN = "model.2={type: tensor, features: 256, rank: 8, activation: relu}"
ONE_ATOM = "model.1.active=1"
# For each config: the figures to report, and the overrides of each arm.
COMPARISONS = {
    "frames": (
        ["top_energy"],
        {
            "plain tensor layer": [PLAIN],
            "frames, no penalty": ["model.2.penalty=null"],
            "frames, scheduled penalty": ["model.2.penalty.schedule=true"],
        },
    ),
    "poisson": (
        ["kurtosis", "wasserstein"],
        {
            "no penalty": [ONE_ATOM, "model.1.penalty=null"],
            "exact energy (the default)": [ONE_ATOM],
            "expected energy": [ONE_ATOM, "model.1.penalty.energy=expected"],
        },
    ),
}


def main(mnist_folder: str | None = None) -> None:
    data = [f"data.path={mnist_folder}"] if mnist_folder else []
    for config, (figures, arms) in COMPARISONS.items():
        print(f"\n| Arm | Test accuracy, % | {' | '.join(figures)} |")
        print("|" + " --- |" * (2 + len(figures)))
        for arm, overrides in arms.items():
            runs = [train(config, *data, *overrides, f"seed={seed}") for seed in SEEDS]
            columns = [[100 * run["test_accuracy"] for run in runs]]
            for figure in figures:
                key = next(k for k in runs[0] if k.startswith("test") and k.endswith(f"/{figure}"))
                columns.append([run[key] for run in runs])
            cells = (f"{statistics.mean(c):.2f} ± {statistics.stdev(c):.2f}" for c in columns)
            print(f"| {arm} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
