"""Runs, studies and data in a bucket, which an emulator serves on loopback."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from reglab.base.errors import UsageError
from reglab.base.home import local_copy
from reglab.config import configfile

pytestmark = pytest.mark.usefixtures("small")


def test_a_url_survives_a_config(bucket):
    config = configfile.load("small.yaml", [f"workdir={bucket}", f"data.path={bucket}/*.csv"])
    assert config.dotted()["data.path"] == f"{bucket}/*.csv"
    assert configfile.override(config, []) == type(config)(**config.model_dump()) == config


def test_a_copy_is_made_once_and_follows_the_objects(bucket, capsys):
    for name in ("a.csv", "b.csv", "inner/c.txt"):
        (bucket / "data" / name).write_text(name)
    (bucket / "data2").write_text("a neighbour")
    with ThreadPoolExecutor() as pool:
        (folder,) = set(pool.map(local_copy, [bucket / "data"] * 3))
    assert capsys.readouterr().err.count("Copying") == 1
    assert (folder / "inner/c.txt").read_text() == "inner/c.txt"
    assert local_copy(bucket / "data/a.csv").read_text() == "a.csv"
    pattern = local_copy(bucket / "data/*.csv")
    assert sorted(path.name for path in pattern.parent.glob(pattern.name)) == ["a.csv", "b.csv"]

    (bucket / "data/a.csv").write_text("A.CSV")
    (bucket / "data/b.csv").unlink()
    assert [path.read_text() for path in local_copy(bucket / "data").glob("*.csv")] == ["A.CSV"]
    assert local_copy(Path("small.npz")) == Path("small.npz")
    with pytest.raises(UsageError, match="absent: it does not exist"):
        local_copy(bucket / "absent")
