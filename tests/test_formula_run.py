import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from runs import run, summary_of

import bhreg
import train
from reglab.base.errors import UsageError
from reglab.inference import load_run

TABLE = ["data.path=t.csv", "data.target=[E, drift]", "workdir=run"]


@pytest.fixture
def table(rng):
    m, v, h, year = rng.uniform([1, 0, 0, 2000], [10, 30, 100, 2020], (200, 4)).T
    frame = pd.DataFrame({"m": m, "v": v, "$h": h, "year": year})
    frame["E"], frame["drift"] = 0.5 * m * v**2 + 9.81 * m * h, 3 * year**2 - 1.2e7
    frame.to_csv("t.csv", index=False)
    return frame


def test_the_run_prints_the_formula_and_predicts_as_it_does(table, capsys):
    assert train.main(["formula", *TABLE]) == 0
    assert "\nE = 9.81·m·$h + 0.5·m·v^2\n" in capsys.readouterr().out
    record = json.loads(Path("run/formula.json").read_bytes())
    assert record["outputs"][0]["sizes"]["1"]["train_mse"] > 1 > record["outputs"][0]["train_mse"]
    assert summary_of()["test_loss"] < 1e-10
    x, y = table.iloc[:, :4], table[["E", "drift"]]
    wanted = bhreg.find(x, y, degree=4, support=3).predict(x * 1.001)
    np.testing.assert_allclose(load_run("run").predict(x * 1.001), wanted, 1e-5, 0.05)
    for name in ("sizes", "fit"):
        assert Path(f"run/formula_{name}.png").read_bytes().startswith(b"\x89PNG")
    before = summary_of()
    Path("run/summary.json").unlink()
    assert run(*TABLE, config="formula") == before


@pytest.mark.parametrize(
    "override, message",
    [
        ("model.0.normalize=terms", "find needs normalize: false"),
        ("lasso=0.1", "cannot use lasso"),
        ("model=[{type: dense}]", "one polynomial block"),
    ],
)
def test_what_the_finder_cannot_do_is_refused(table, override, message):
    with pytest.raises(UsageError, match=message):
        run(*TABLE, override, config="formula")
