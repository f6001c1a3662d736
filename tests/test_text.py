import csv
import re
from pathlib import Path

import numpy as np
import pytest
from runs import LINEAR, run

import train
from reglab.base.errors import UsageError
from reglab.base.text import printable

LABELS = ["=1+1", "@SUM(A1)", " +A1", "-1", "plain"]


def test_control_characters_are_escaped():
    assert printable("é\x1b[2J\r\x9b\u202e\n") == "é\\x1b[2J\\r\\x9b\\u202e\n"
    assert str(UsageError("\x1b[2J")) == "\\x1b[2J"


def test_predictions_are_written_as_text_even_if_they_cannot_be_scored(small, capsys, caplog):
    x, y = np.tile(np.eye(5), (9, 1)), np.array(LABELS * 9)
    np.savez("small.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    run(LINEAR, "optimizer.lr=1")
    np.savez("new.npz", X_test=x[:5], y_test=[*LABELS[:4], "stray"])
    assert train.main(["run", "data.path=new.npz", "--predictions", "p.CSV"]) == 0
    rows = csv.reader(Path("p.CSV").read_text("utf-8").splitlines())
    assert [cell for (cell,) in rows][1:] == ["'=1+1", "'@SUM(A1)", "' +A1", "-1", "plain"]
    assert "stray" in caplog.text

    assert train.main(["run", "--predictions", "p.NPY"]) == 0
    np.testing.assert_array_equal(np.load("p.NPY"), y)
    assert train.main(["run", "data.path=new.npz", "--evaluate"]) == 2
    assert "stray" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", ["s3://x --evaluate", "run --predictions gs://x/p.csv"])
def test_a_url_is_refused_before_a_run_is_opened(capsys, arguments):
    assert train.main(arguments.split()) == 2
    assert re.search("(s3|gs):// is not supported", capsys.readouterr().err)
