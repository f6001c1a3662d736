"""Several devices, several processes on loopback, and other platforms."""

import itertools
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import assert_close
from runs import DEFAULT, LINEAR, SPECIFIED, finish, rows, run, start, summary_of, trainer

import train

pytestmark = pytest.mark.usefixtures("small")
FORTY = ["steps=40", "checkpoint_every=20", "optimizer.lr=1e-3"]


def start_pair(*arguments, second=()):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        hosts = [f"hosts.coordinator=127.0.0.1:{free.getsockname()[1]}", "hosts.count=2"]
    return [
        start(*arguments, *hosts, "hosts.index=0"),
        start(*arguments, *hosts, "hosts.index=1", *second),
    ]


def train_on(layout, *arguments):
    for process in (
        start_pair(*arguments) if layout == "pair" else [start(*arguments, devices=layout)]
    ):
        finish(process)


def rewind(source, target):
    """A copy of a run of 40 steps as it was at step 20."""
    shutil.copytree(source, target)
    shutil.rmtree(f"{target}/checkpoints/40")


def scores(folder):
    return {name: value for name, value in summary_of(folder).items() if name.startswith("test_")}


def test_two_processes_continue_the_run_of_one_and_agree_with_it():
    run(*FORTY, LINEAR, "workdir=one")
    rewind("one", "run")
    first, second = (finish(process)[0] for process in start_pair(*FORTY, LINEAR))
    assert "Resuming at step 20 of 40 steps on 4 x cpu" in first
    assert "step" not in second
    assert_close([rows(), scores("run")], [rows("one"), scores("one")], 1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("penalties", [DEFAULT, SPECIFIED], ids=["default", "specified"])
def test_every_layout_agrees_and_resumes_from_every_other(penalties):
    layouts = [1, 4, 8, "pair"]
    for layout in layouts:
        train_on(layout, *FORTY, *penalties, f"workdir={layout}")
        assert_close(scores(str(layout)), scores("1"), 1e-3)
    for saved_on, resumed_on in itertools.permutations(layouts, 2):
        rewind(str(saved_on), folder := f"{saved_on}-{resumed_on}")
        train_on(resumed_on, *FORTY, *penalties, f"workdir={folder}")
        assert_close(scores(folder), scores("1"), 1e-3)


@pytest.mark.thorough
def test_a_signal_to_one_process_stops_both():
    first, second = start_pair(LINEAR, "steps=1e6")
    while not first.stdout.readline().startswith("step"):
        assert first.poll() is None
    second.send_signal(signal.SIGTERM)
    for process in (first, second):
        assert "saved and stopped" in finish(process, 143)[1]


@pytest.mark.thorough
@pytest.mark.parametrize(
    "override, message",
    [("workdir=elsewhere", "every host shares"), ("seed=1", "different settings")],
)
def test_processes_that_disagree_stop_and_do_not_hang(override, message):
    for process in start_pair(LINEAR, second=[override]):
        assert message in finish(process, 2)[1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_single_process_holds_no_socket_and_stops_on_sigterm():
    process = start(LINEAR, "steps=1e6", stdin=subprocess.DEVNULL)
    while not process.stdout.readline().startswith("step 8"):
        assert process.poll() is None
    process.send_signal(signal.SIGSTOP)
    files = [str(path.readlink()) for path in Path(f"/proc/{process.pid}/fd").iterdir()]
    process.send_signal(signal.SIGTERM)
    process.send_signal(signal.SIGCONT)
    assert "SIGTERM: saved and stopped" in finish(process, 143)[1]
    assert any("metrics.jsonl" in name for name in files)
    # An asyncio loop, which Orbax runs during a save, wakes itself through a Unix socket pair.
    local = Path("/proc/net/unix").read_text()
    assert not [name for name in files if name.startswith("socket:") and name[8:-1] not in local]


def test_the_mixed_step_lowers_for_accelerators_and_keeps_exact_products_exact():
    subject, _ = trainer("precision=mixed", *SPECIFIED)
    batches = np.zeros((3, jax.local_device_count(), 4), np.int32)
    exported = jax.export.export(jax.jit(train.parallel_steps), platforms=["tpu", "cuda"])
    text = exported(subject.state, subject.fixed, batches, 1).mlir_module()
    assert "lhs_precision_type = bf16" in text
    assert "precision = [HIGHEST, HIGHEST]" in text
    assert np.isfinite(subject.advance(0, 3)["loss"]).all()


@pytest.mark.thorough
def test_two_processes_run_a_study():
    arguments = LINEAR, "arms={a: {grid: {optimizer.lr: [0.01, 0.1]}}}", "seeds=2", "tuning_seeds=1"
    for process in start_pair(*arguments):
        finish(process)
    assert len(list(Path("run/runs").glob("a/*/trial.json"))) == 3
    assert "4 x cpu" in Path("run/report.md").read_text("utf-8")
