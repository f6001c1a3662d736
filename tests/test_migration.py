"""Folders of checkpoint format 2.

format2.tar.xz holds three configs with their data, the folders that version 0.1.0 made from them,
and the outputs that it gave for each. `half` was cut back to step 10 of 20.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_close
from runs import contents

import train
from reglab.config import configfile
from reglab.inference import load_run


@pytest.fixture
def outputs(scratch_folders):
    with tarfile.open(ROOT / "tests/format2.tar.xz") as archive:
        archive.extractall(filter="data")
    return dict(np.load("outputs.npz"))


def test_a_half_way_run_opens_and_resumes_with_the_defaults_that_it_began_with(outputs):
    assert_close(load_run("half").outputs(outputs["ages"]), outputs["half"], 1e-5)
    assert train.main(["half.yaml"]) == 0
    assert_close(load_run("half").outputs(outputs["ages"]), outputs["unbroken"], 1e-4)
    assert train.main(["half.yaml"]) == 0


def test_a_pruned_run_opens_is_left_alone_and_can_be_extended(outputs):
    before = contents("pruned")
    assert train.main(["pruned.yaml"]) == 0
    assert contents("pruned") == before
    Path("pruned/summary.json").unlink()
    assert_close(load_run("pruned").outputs(outputs["table"]), outputs["pruned"], 1e-5)
    assert train.main(["pruned/config.yaml", "steps=60", "data.path=table.npz"]) == 0
    config = configfile.load("pruned/config.yaml")
    assert (config.model[0].normalize, config.optimizer.horizon) == (True, None)


def test_a_study_keeps_its_report_and_its_runs_open(outputs, capsys):
    before = contents("study")
    assert train.main(["study.yaml"]) == 2
    assert "report.md" in capsys.readouterr().err
    assert contents("study") == before
    (trial,) = Path("study").glob("runs/*/*")
    assert_close(load_run(trial).outputs(outputs["table"]), outputs["lasso"], 1e-5)
