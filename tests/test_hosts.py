"""Several devices, several processes on loopback, and other platforms."""

import functools
import itertools
import os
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
from runs import (
    DEFAULT,
    LINEAR,
    SPECIFIED,
    finish,
    free_port,
    read_until,
    rows,
    run,
    start,
    start_pair,
    summary_of,
    trainer,
)

import train
from reglab import data
from reglab.base import devices
from reglab.config.hosts import HostsConfig
from reglab.inference import load_run
from reglab.run import launch

pytestmark = pytest.mark.usefixtures("small")
FORTY = ["steps=40", "checkpoint_every=20", "optimizer.lr=1e-3"]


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
def test_a_signal_to_one_process_stops_both_after_a_slow_save():
    slow = "import time, reglab.run.checkpoints as c; save = c.save;"
    slow += "c.save = lambda *arguments: time.sleep(8) or save(*arguments)"
    first, second = start_pair(LINEAR, "steps=1e6", "checkpoint_every=1e6", preludes=[slow, ""])
    while not first.stdout.readline().startswith("step"):
        assert first.poll() is None
    second.send_signal(signal.SIGUSR1)
    for process in (first, second):
        assert "saved and stopped" in finish(process, 128 + signal.SIGUSR1)[1]
    assert list(Path("run/checkpoints").glob("*/files.json"))


@pytest.mark.thorough
@pytest.mark.parametrize(
    "override, message",
    [("workdir=elsewhere", "every host shares"), ("seed=1", "different settings")],
)
def test_processes_that_disagree_stop_and_do_not_hang(override, message):
    for process in start_pair(LINEAR, second=[override]):
        assert message in finish(process, 2)[1]


def test_a_port_that_is_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"hosts.coordinator=127.0.0.1:{taken.getsockname()[1]}"
        _, errors = finish(start(address, "hosts.count=2", "hosts.index=0"), 2)
    assert "choose a free port" in errors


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


@pytest.mark.thorough
@pytest.mark.parametrize("penalties", [DEFAULT, SPECIFIED], ids=["default", "specified"])
def test_bfloat16_keeps_activations_narrow_and_the_state_wide(penalties):
    narrow = run("precision=bfloat16", *penalties)
    wide = run("precision=float32", *penalties, "workdir=wide")
    assert narrow["test_loss"] == pytest.approx(wide["test_loss"], 0.05)
    assert narrow["params_sha256"] != wide["params_sha256"]
    subject, workdir = trainer("precision=bfloat16", *penalties)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(subject.state)} <= {"float32", "int32"}
    x, y = workdir.data.source.x_test, workdir.data.source.y_test
    for index in (1, 2, 3, 4):
        arriving = functools.partial(workdir.model.inputs_of, index=index)
        assert jax.eval_shape(arriving, subject.state.variables, x).dtype == "bfloat16"
    assert load_run("run").evaluate(x, y)["loss"] == pytest.approx(narrow["test_loss"], 0.02)


def test_the_mixed_step_lowers_for_accelerators_and_keeps_exact_products_exact():
    subject, _ = trainer("precision=mixed", *SPECIFIED)
    batches = np.zeros((3, jax.local_device_count(), 4), np.int32)
    exported = jax.export.export(jax.jit(train.parallel_steps), platforms=["tpu", "cuda"])
    text = exported(subject.state, subject.fixed, batches, 1).mlir_module()
    assert "lhs_precision_type = bf16" in text
    assert "precision = [HIGHEST, HIGHEST]" in text
    assert np.isfinite(subject.advance(0, 3)["loss"]).all()


def test_an_accelerators_full_calls_are_loops_of_known_length(monkeypatch):
    scores = {}
    for is_cpu in (True, False):
        monkeypatch.setattr(devices, "is_cpu", lambda is_cpu=is_cpu: is_cpu)
        subject, _ = trainer(LINEAR, "steps_per_call=9")
        arguments = subject.arguments(subject.feed.read(0, subject.capacity))
        assert ("while[" in str(jax.make_jaxpr(train.parallel_steps)(*arguments))) == is_cpu
        scores[subject.capacity] = subject.advance(0, 11)["loss"]
    assert_close(scores[4], scores[9], 1e-6)


@pytest.mark.thorough
def test_two_processes_run_a_study():
    arguments = LINEAR, "arms={a: {grid: {optimizer.lr: [0.01, 0.1]}}}", "seeds=2", "tuning_seeds=1"
    for process in start_pair(*arguments):
        finish(process)
    assert len(list(Path("run/runs").glob("a/*/trial.json"))) == 3
    assert "4 x cpu" in Path("run/report.md").read_text("utf-8")


@pytest.mark.thorough
@pytest.mark.parametrize(
    "failing, place", [(0, "reglab.run.logs._truncate"), (1, "reglab.run.metrics.Tally.add")]
)
def test_an_error_in_one_process_ends_both_with_its_cause(failing, place):
    preludes = ["", ""]
    preludes[failing] = (
        f"import unittest.mock as m; m.patch('{place}', lambda *_, **__: 1 / 0).start()"
    )
    for process in start_pair(LINEAR, preludes=preludes):
        assert "ZeroDivisionError: division by zero" in finish(process, 1)[1]
    assert not list(Path("run").glob(".lease-*")) or failing


# As on NFS, a name that was missing stays so. The process is also slow, until it is told to go on.
LAGGING = """
import pathlib, time, reglab.data
missing, exists, load = set(), pathlib.Path.exists, reglab.data.load
def remembering(path):
    if not exists(path):
        missing.add(path)
    return path not in missing
def slowly(*arguments):
    while not exists(pathlib.Path("go")):
        time.sleep(0.1)
    return load(*arguments)
pathlib.Path.exists, reglab.data.load = remembering, slowly
"""


@pytest.mark.thorough
def test_slurm_tasks_need_no_hosts_key_and_wait_for_a_slow_one_on_nfs():
    port = str(free_port())
    env = slurm(2, 1) | {"JAX_COORDINATOR_PORT": port}
    env["JAX_COORDINATOR_BIND_ADDRESS"] = f"127.0.0.1:{port}"
    first, second = (
        start(LINEAR, prelude=prelude, env=env | {"SLURM_PROCID": i, "SLURM_LOCALID": i})
        for i, prelude in [("0", "import reglab.run.hosts as h; h.SLOW = 1"), ("1", LAGGING)]
    )
    while not list(Path("run").glob(".lease-*")):
        read_until(first.stderr, "waiting for the run's other processes")
    Path("go").touch()
    assert "on 4 x cpu" in finish(first)[0]
    finish(second)


def slurm(tasks, nodes):
    values = {"STEP_NUM_TASKS": tasks, "NTASKS": tasks, "STEP_NUM_NODES": nodes, "JOB_ID": 7}
    values |= {"PROCID": 1, "LOCALID": 1, "STEP_NODELIST": "127.0.0.1"}
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


OMPI = {f"OMPI_COMM_WORLD_{name}": "1" for name in ("RANK", "LOCAL_RANK", "LOCAL_SIZE")}
OMPI["OMPI_COMM_WORLD_SIZE"] = "2"
TPU = {"TPU_ML_PLATFORM": "JAX"}
SLURM_JOIN = {"cluster_detection_method": "slurm", "num_processes": 2, "process_id": 1}


@pytest.mark.parametrize(
    "env, given, is_study, joins, gpu",
    [
        ({}, None, False, None, None),
        ({"SLURM_NTASKS": "2", "SLURM_PROCID": "0"}, None, False, None, None),  # without srun
        (slurm(1, 1), None, False, None, None),
        (slurm(2, 2), None, False, SLURM_JOIN | {"local_device_ids": []}, None),
        (slurm(2, 1), None, False, SLURM_JOIN, "1"),
        (slurm(2, 1) | {"CUDA_VISIBLE_DEVICES": "5"}, None, False, SLURM_JOIN, "0"),
        (slurm(2, 1) | {"CUDA_VISIBLE_DEVICES": "2,3"}, None, True, None, "1"),
        (slurm(2, 2), {"detect": True}, True, SLURM_JOIN, None),
        (slurm(2, 2), {"count": 1}, False, None, None),
        (
            slurm(2, 2),
            {"bind": "a:1"},
            False,
            SLURM_JOIN | {"coordinator_bind_address": "a:1"},
            None,
        ),
        (slurm(2, 2), {"bind": "a:1"}, True, None, None),
        ({}, {"detect": True}, False, {"cluster_detection_method": None}, None),
        (slurm(2, 1) | OMPI, None, False, {"cluster_detection_method": "ompi"}, None),
        (
            OMPI | {"PMIX_NAMESPACE": "prterun-a-1-9@1"},
            None,
            False,
            {"coordinator_address": "a-1:61449"},
            None,
        ),
        (TPU | {"TPU_WORKER_HOSTNAMES": "localhost"}, None, False, None, None),
        (TPU | {"TPU_WORKER_HOSTNAMES": "a,b"}, None, True, {}, None),
        (TPU | {"WORKERS": "1"}, None, False, None, None),
        (TPU | {"WORKERS": "4"}, None, False, {}, None),
    ],
)
def test_a_launchers_variables_decide_who_joins(monkeypatch, env, given, is_study, joins, gpu):
    calls, settings = [], {}
    monkeypatch.setattr(os, "environ", env)
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    cloud = "jax._src.clusters.GceTpuCluster"  # which would ask the cloud
    monkeypatch.setattr(f"{cloud}.is_env_present", lambda: True)
    monkeypatch.setattr(f"{cloud}.get_process_count", lambda: int(env["WORKERS"]))
    launch.connect(given and HostsConfig(**given), is_study=is_study)
    assert [{key: call.get(key) for key in joins} for call in calls] == [joins] * (
        joins is not None
    )
    assert settings.get("jax_cuda_visible_devices") == gpu
    assert settings.get("jax_enable_compilation_cache", True) == (joins is None)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGUSR2"])
@pytest.mark.parametrize(
    "owner, function, outcome",
    [
        (data, "load", "stopped."),
        (jax.stages.Lowered, "compile", "stopped."),
        (train.Trainer, "advance", "saved and stopped at step 3."),
    ],
)
def test_a_signal_is_honoured_at_any_time(monkeypatch, capsys, name, owner, function, outcome):
    original = getattr(owner, function)

    def signalled(*arguments, **keywords):
        signal.raise_signal(signal.Signals[name])
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, function, signalled)
    assert train.main(["small.yaml", LINEAR]) == 128 + signal.Signals[name]
    assert f"{name}: {outcome}" in capsys.readouterr().err
    assert not list(Path("run").glob(".lease-*"))


def test_flops_are_counted_where_the_device_gives_no_count(monkeypatch):
    expected = run(LINEAR, "workdir=cpu")["step_flops"]
    monkeypatch.setattr(jax.stages.Lowered, "cost_analysis", lambda _: None)  # as on a GPU or TPU
    assert run(LINEAR)["step_flops"] == expected
    products = 2 * 2 * 8 * (summary_of()["parameters"] - 3)  # forward and backward, on 8 examples
    assert products < expected < 10 * products


@pytest.mark.thorough
@pytest.mark.parametrize("own", ["", "--xla_gpu_deterministic_ops=false"])
def test_the_command_asks_for_deterministic_gpu_operations_unless_told_not_to(own):
    env = {"XLA_FLAGS": f"--xla_dump_to=dump {own}", "JAX_ENABLE_COMPILATION_CACHE": "0"}
    finish(start(LINEAR, "steps=1", env=env))
    (options,) = Path("dump").glob("*initial_state.debug_options")
    assert ("xla_gpu_deterministic_ops: true" in options.read_text()) == (not own)
