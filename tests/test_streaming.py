"""Sources that are read as they are needed."""

import shutil
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import assert_close, thorough
from runs import LINEAR, finish, free_port, rows, run, start, summary_of, variables_of

from reglab import data
from reglab.base.errors import UsageError
from reglab.data.feed import feed_for

SAMPLED = ["data.path=set", "data.sample=30"]


@pytest.fixture(autouse=True)
def files(small):
    Path("set").mkdir()
    for name, array in np.load("small.npz").items():
        np.save(f"set/{name}.npy", array)


def load(**keys):
    return data.load(data.DataConfig(path="set", sample=30, **keys), 0)


@pytest.mark.parametrize("model", [[LINEAR], thorough([])], ids=["linear", "penalised"])
def test_streamed_and_resident_runs_agree(model):
    streamed = run(*SAMPLED, *model, "data.stream=true", "workdir=true")
    run(*SAMPLED, *model, "data.stream=false", "workdir=false")
    assert_close(variables_of("true"), variables_of("false"), 1e-5)
    assert streamed["test_loss"] == pytest.approx(summary_of("false")["test_loss"], 1e-5)


@pytest.mark.parametrize("index", [0, 1])
def test_a_process_reads_its_share_alone(monkeypatch, index):
    dataset, read = load(), []
    take = dataset.source.take
    monkeypatch.setattr(type(dataset.source), "take", lambda _, r: read.extend(r) or take(r))
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(jax, "process_index", lambda: index)
    feed, own = feed_for(dataset, 8, 5), dataset.train_batches(2, 5, 8)[:, 4 * index :][:, :4]
    parts = [feed.batches(2, 3)[1], feed.batches(3, 5)[1]]
    assert sorted(read) == sorted(own.ravel())
    assert np.concatenate(parts).ravel().tolist() == (take(own.ravel())[1] - 1).tolist()


def test_a_large_file_streams_and_is_not_read_to_start():
    for name, shape in {"x": (2**21, 1024), "y": (2**21,)}.items():  # 8 GiB, with no blocks on disk
        np.lib.format.open_memmap(f"{name}.npy", "w+", np.float32, shape)[:5000] = 0.5
    tracemalloc.start()
    dataset = data.load(data.DataConfig(path="x.npy"), 0)
    x, _ = feed_for(dataset, 8, 1).batches(0, 1)
    assert dataset.sha256 and dataset.streams and x.size == 8 * 1024
    assert tracemalloc.get_traced_memory()[1] < 2**28
    tracemalloc.stop()


def test_a_bad_value_is_named_when_it_is_read():
    dataset = load()
    np.load("set/x_train.npy", "r+")[row := dataset.splits["train"][7], 2] = np.nan
    with pytest.raises(UsageError, match=f"x_train has NaN or infinity, as in example {row}"):
        feed_for(dataset, 8, 10).batches(0, 10)


@pytest.mark.thorough
def test_a_streamed_run_resumes_after_a_kill_and_on_more_processes():
    settings = [*SAMPLED, LINEAR, "steps=3000", "checkpoint_every=300", "log_every=100"]
    settings += ["eval_every=1000", "optimizer.lr=1e-3"]
    assert "streamed" in finish(start(*settings, "workdir=whole"))[0]
    process = start(*settings)
    while not process.stdout.readline().startswith("step 1000"):
        assert process.poll() is None
    process.kill()
    finish(process, -9)
    shutil.copytree("run", "pair")
    assert "Resuming at step" in finish(start(*settings))[0]
    np.testing.assert_equal(variables_of(), variables_of("whole"))
    assert rows() == rows("whole")
    hosts = [f"hosts.coordinator=127.0.0.1:{free_port()}", "hosts.count=2", "workdir=pair"]
    for process in [start(*settings, *hosts, f"hosts.index={k}") for k in (0, 1)]:
        finish(process)
    assert_close(variables_of("pair"), variables_of("whole"))
    assert summary_of("pair")["test_loss"] == pytest.approx(summary_of("whole")["test_loss"], 1e-4)
