"""How long a CSV file of a million rows and 20 columns takes to read, beside pandas."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from reglab.data import tablefiles

ROWS, COPIES, ROUNDS = 100_000, 10, 5  # copied, since writing takes far longer than reading


def main() -> None:
    rng = np.random.default_rng(0)
    floats = pd.DataFrame(rng.normal(size=(ROWS, 20))).add_prefix("x")
    mixed = floats.round(4)
    mixed[mixed.columns[10:15]] = rng.integers(1000, size=(ROWS, 5))
    mixed[mixed.columns[15:]] = rng.choice(["red", "green", "blue"], (ROWS, 5))
    print("| Columns | reglab, s | pandas, s | Ratio |\n| --- | --- | --- | --- |")
    for name, frame in {"20 floats": floats, "10 floats, 5 integers, 5 of text": mixed}.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.csv")
            header, rows = frame.to_csv(index=False).split("\n", 1)
            path.write_text(f"{header}\n{rows * COPIES}", "utf-8")
            np.testing.assert_array_equal(tablefiles.read(path).targets(["x0"])[:ROWS], frame["x0"])
            calls = partial(tablefiles.read, path), partial(pd.read_csv, path)
            times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(ROUNDS)]
        ours, theirs = np.min(times, axis=0)
        print(f"| {name} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
