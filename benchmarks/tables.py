"""How long a CSV file of a million rows and 20 columns takes to read, beside pandas."""

import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Any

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
    gaps = mixed.mask(rng.random(mixed.shape) < 0.05)
    cases: dict[str, tuple[Any, dict[str, Any]]] = {
        "20 floats of 17 digits": (floats, {}),
        "20 floats of 4 decimals": (floats.round(4), {}),
        "10 floats, 5 integers, 5 of text": (mixed, {}),
        "those, with gaps in every column": (gaps, {}),
        "those, with semicolons and decimal commas": (mixed, {"sep": ";", "decimal": ","}),
    }
    print("| Columns | s | Of pandas' time |\n| --- | --- | --- |")
    for name, (frame, style) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.csv")
            header, rows = frame.to_csv(index=False, **style).split("\n", 1)
            path.write_text(f"{header}\n{rows * COPIES}", "utf-8")
            calls = partial(tablefiles.read, path), partial(pd.read_csv, path, **style)
            np.testing.assert_array_equal(calls[0]().column("x0").values[:ROWS], frame["x0"])
            times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(ROUNDS)]
        ours, theirs = np.median(times, axis=0)
        print(f"| {name} | {ours:.2f} | **{ours / theirs:.2f}×** |")


if __name__ == "__main__":
    main()
