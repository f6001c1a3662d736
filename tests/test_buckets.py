"""Runs, studies and data in a bucket, which an emulator serves on loopback."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorstore
from gcsfs.core import GCSFileSystem
from gcsfs.retry import HttpError
from runs import LINEAR, finish, rows, run, start_pair, summary_of

import train
from reglab.base.errors import UsageError
from reglab.base.home import local_copy
from reglab.config import configfile
from reglab.inference import load_run
from reglab.run import checkpoints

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


def test_a_file_a_folder_and_a_glob_train_as_local_ones_do(bucket, rng):
    Path("data/arrays").mkdir(parents=True)
    Path("small.npz").rename("data/small.npz")
    for name, array in np.load("data/small.npz").items():
        np.save(f"data/arrays/{name}.npy", array)
    for name in ("a.csv", "b[1].csv"):
        np.savetxt(f"data/{name}", rng.normal(size=(40, 2)), "%.3f", ",", header="x,y", comments="")
    for path in Path("data").rglob("*.*"):
        (bucket / path).write_bytes(path.read_bytes())
    for k, (name, *keys) in enumerate([["small.npz"], ["arrays"], ["*.csv", "data.target=y"]]):
        here, there = (
            run(LINEAR, "steps=4", *keys, f"data.path={root}/data/{name}", f"workdir={k}{side}")
            for side, root in enumerate([".", bucket])
        )
        assert here["params_sha256"] == there["params_sha256"]
    assert train.main(["21", "--evaluate", f"data.path={bucket}/data/a.csv"]) == 0


def test_a_config_brings_its_code_and_not_the_data_beside_it(bucket):
    (bucket / "mine.yaml").write_text("base: quickstart\nloss: own.py:loss")
    (bucket / "own.py").write_text("def loss(outputs, y): return 7")
    (bucket / "large.npy").write_text("")
    assert configfile.load(f"{bucket}/mine.yaml").own_loss()(0, 0) == 7
    assert not list(Path("cache").rglob("*.npy"))


def test_a_run_resumes_past_a_partial_and_a_damaged_checkpoint_and_is_used(bucket, capsys):
    Path("own.py").write_text("def loss(outputs, y): return ((outputs - y[:, None]) ** 2).sum(1)")
    arguments = [LINEAR, "loss=own.py:loss", "optimizer.schedule=constant", "checkpoint_every=8"]
    unbroken = run(*arguments, "steps=16")
    run(*arguments, f"workdir={bucket}")
    (bucket / "checkpoints/12/record/metadata").write_text("{")
    (bucket / "checkpoints/16/arrays/_METADATA").write_text("{")
    Path("own.py").unlink()
    assert train.main([f"{bucket}/config.yaml", "steps=16"]) == 0
    assert "Resuming at step 8" in capsys.readouterr().out
    assert summary_of(bucket)["params_sha256"] == unbroken["params_sha256"]
    assert rows(bucket) == rows()
    assert len(list(bucket.glob("tensorboard/events*"))) == 2
    assert [path.name for path in bucket.glob("damaged-*/1?")] == ["12"]

    x = np.load("small.npz")["x_test"]
    here, there = (load_run(folder, trust_code=True).outputs(x) for folder in ("run", str(bucket)))
    np.testing.assert_array_equal(here, there)
    assert train.main([str(bucket), "--evaluate", "--trust-code"]) == 0
    run(LINEAR, f"init_from={bucket}", "workdir=next", "steps=1")
    assert "Took 2 of the model's 2 arrays" in capsys.readouterr().out


def test_a_study_runs_once(bucket, monkeypatch):
    arguments = ["small.yaml", LINEAR, "arms={a: }", "seeds=1", "steps=4", f"workdir={bucket}"]
    assert train.main(arguments) == 0
    monkeypatch.setattr(train, "run", None)
    assert train.main([f"{bucket}/config.yaml"]) == 0
    assert json.loads((bucket / "results.json").read_bytes())["arms"]["a"]["diverged"] == [0]
    assert (bucket / "figures/metrics.png").read_bytes().startswith(b"\x89PNG")
    (bucket / "fingerprint.json").unlink()
    assert train.main(arguments) == 2


def test_a_config_finds_a_local_base_and_one_beside_it(bucket):
    (bucket / "a.yaml").write_text(f"base: {Path('small.yaml').resolve()}")
    (bucket / "b.yaml").write_text("base: a.yaml")
    assert configfile.load(f"{bucket}/b.yaml").steps == 12


def test_the_emulator_takes_a_save_that_commits_twice(bucket):
    """As Orbax's do on a busy machine."""
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": f"{bucket}/"}).result()
    store["a"], store["b"] = b"1", b"2"
    assert (store["a"], store["b"]) == (b"1", b"2")


def test_a_bucket_that_is_not_there_is_named(emulator, capsys):
    assert train.main(["small.yaml", LINEAR, "workdir=gs://absent/run"]) == 2
    assert "gs://absent/run: its bucket does not exist" in capsys.readouterr().err


def test_a_solved_run_recovers_from_a_damaged_checkpoint(bucket):
    arguments = ["lasso=0.01", "model.0.degree=2", f"workdir={bucket}"]
    first = run(*arguments, config="teacher")
    (bucket / f"checkpoints/{first['step']}/record/metadata").write_text("{")
    assert run(*arguments, config="teacher") == first
    assert len(list(bucket.glob("damaged-*/*/record"))) == 1


@pytest.mark.parametrize("name, message", [("a*", "have *"), ("a#1", "or #"), ("a", "is a file")])
def test_a_name_that_cannot_be_a_folder_is_refused(bucket, capsys, name, message):
    (bucket / "a").write_text("mine")
    assert train.main(["small.yaml", LINEAR, f"workdir={bucket}/{name}"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "refused, arguments, code",
    [
        ("", ["small.yaml", "workdir={}"], 2),
        ("POST", ["small.yaml", "workdir={}"], 2),
        ("tfevents", ["small.yaml", LINEAR, "workdir={}"], 1),
        ("", ["small.yaml", LINEAR, "init_from={}"], 1),
        ("", ["{}/config.yaml"], 1),
        ("", ["{}", "--evaluate"], 1),
    ],
)
def test_a_buckets_refusal_is_reported(bucket, monkeypatch, capsys, refused, arguments, code):
    async def call(*request, original=GCSFileSystem._call, **options):
        if refused in f"{request}{options}":
            raise HttpError({"code": 401, "message": "Anonymous caller"})
        return await original(*request, **options)

    monkeypatch.setattr(GCSFileSystem, "_call", call)
    assert train.main([argument.replace("{}", str(bucket)) for argument in arguments]) == code
    assert "Anonymous caller" in capsys.readouterr().err


STALLING = """
import time, reglab.run.checkpoints as checkpoints
digests = checkpoints._digests
checkpoints._digests = lambda path, *a: time.sleep(1e3 * (path.name == "40")) or digests(path, *a)
"""


@pytest.mark.thorough
def test_two_processes_are_killed_and_resume_bit_for_bit(bucket, capsys):
    arguments = [LINEAR, "steps=120", "checkpoint_every=20", "log_every=10", "eval_every=60"]
    for process in start_pair(*arguments):
        finish(process)
    arguments.append(f"workdir={bucket}")
    pair = start_pair(*arguments, preludes=[STALLING, ""])
    while 40 not in checkpoints.steps_in(bucket / "checkpoints"):
        assert pair[0].poll() is None, pair[0].communicate()
        time.sleep(0.1)
    assert train.main(["small.yaml", *arguments]) == 2
    assert "in use by another run" in capsys.readouterr().err
    for process in pair:
        process.kill()
        process.wait()
    first, _ = (finish(process)[0] for process in start_pair(*arguments))
    assert "Resuming at step 40 of 120 steps on 4 x cpu" in first
    assert summary_of(bucket)["params_sha256"] == summary_of()["params_sha256"]
    assert rows(bucket) == rows()
    x = np.load("small.npz")["x_test"]
    np.testing.assert_array_equal(load_run(bucket).predict(x), load_run("run").predict(x))


def test_a_config_in_a_bucket_may_name_local_code(bucket):
    source = f"{Path('loss.py').resolve()}:loss"
    (bucket / "c.yaml").write_text(f"base: mlp\nloss: {source}\n")
    assert configfile.load(str(bucket / "c.yaml")).loss == source
