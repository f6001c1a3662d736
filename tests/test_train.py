import json
import os
import subprocess
import sys
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
from helpers import ROOT, assert_close, cifar_archive

import train
from reglab import configfile, data, display
from reglab.model import Model
from reglab.workdir import Workdir, open_workdir

SMALL = """
workdir: run
steps: 12
batch_size: 8
log_every: 4
eval_every: 8
checkpoint_every: 5
steps_per_call: 3
data: {path: small.npz, validation: 11}
optimizer: {lr: 0.01}
model:
  - {type: dense, features: 8, activation: tanh}
  - {type: frames, layer: cp, rank: 3, count: 2}
  - {type: poisson, features: 6, atoms: 16, active: 8}
  - {type: polynomial, degree: 2}
"""
LINEAR = "model=[{type: dense}]"
SPECIFIED = [f"model.{index}.penalty=specified" for index in (1, 2, 3)]


@pytest.fixture(autouse=True)
def small(scratch_folders, rng):
    x = rng.normal(size=(161, 5))
    y = x[:, :3].argmax(1) + 1
    np.savez("small.npz", x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=y[60:])
    Path("small.yaml").write_text(SMALL)


def run(*overrides, config="small.yaml"):
    return train.run(configfile.load(config, overrides))


def rows(folder="run"):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def contents(folder="run"):
    return {p: p.read_bytes() for p in Path(folder).rglob("*") if p.is_file() and p.name != ".lock"}


def trainer(*overrides):
    config = configfile.load("small.yaml", overrides)
    dataset = data.load(config.data, config.seed)
    model = Model(config.model, dataset.inputs, dataset.task.outputs)
    with open_workdir(config, dataset) as workdir:
        return train.Trainer(workdir, model), model


def test_the_quickstart_learns_the_digits_and_writes_its_files(capsys):
    assert train.main([str(ROOT / "configs/quickstart.yaml")]) == 0
    folder = Path("runs/quickstart")
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["test_accuracy"] >= 0.96
    assert {
        "step",
        "test_loss",
        "step_ms",
        "params_sha256",
        "parameters",
        "versions",
        "devices",
    } <= set(summary)
    assert {"step", "loss", "bh/penalty", "frames/penalty", "poisson/penalty"} <= set(
        rows(folder)[-1]
    )
    assert (
        configfile.load(folder / "config.yaml").steps == summary["step"] == rows(folder)[-1]["step"]
    )
    assert b"bh/penalty" in next(folder.glob("tensorboard/events.*")).read_bytes()
    output = capsys.readouterr().out
    assert f"{summary['test_accuracy']:.4g}" in output.split("step 1500/1500")[1]
    assert "\x1b" not in output


def test_the_teacher_is_fitted():
    assert run(config="teacher")["test_mse"] < 0.04  # the variance of the noise in its targets


def test_the_cifar_config_runs_on_an_archive(rng):
    Path("cifar.tar.gz").write_bytes(cifar_archive(rng)[1])
    run("data.path=cifar.tar.gz", "steps=20", "log_every=10", "batch_size=16", config="cifar10")
    first, last = rows("runs/cifar10")
    assert last["task_loss"] < first["task_loss"]


def test_unscaled_columns_and_targets_train_well(rng):
    z = rng.normal(size=(300, 3))
    x, y = z * [1e-4, 1, 1e5] + [0, 1e9, 0], 5e4 + 1e3 * z.sum(1)
    np.savez("small.npz", x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=y[200:])
    summary = run(
        LINEAR, "steps=300", "optimizer.lr=0.05", "checkpoint_every=300", "data.validation=0"
    )
    assert summary["test_mse"] < 1e-4 * y.var()


@pytest.mark.parametrize("overrides", [[], SPECIFIED], ids=["default", "specified"])
def test_each_penalty_changes_the_parameter_gradients(overrides):
    subject, _ = trainer("optimizer={name: sgd, lr: 1}", *overrides)
    start = jax.device_get(subject.state)

    def step(weighted):
        subject.state = jax.device_put(start, subject.state.step.sharding)
        weights = {index: 0 * w + (index == weighted) for index, w in subject.fixed.weights.items()}
        subject.fixed = subject.fixed._replace(weights=weights)
        metrics = subject.train(0, 1)
        return metrics, jax.device_get(subject.state.variables.params)

    _, plain = step(None)
    for index, method, reached in [(1, "frames", 0), (2, "poisson", 2), (3, "bh", 3)]:
        metrics, params = step(index)
        assert_close(metrics["loss"], metrics["task_loss"] + metrics[f"{method}/penalty"])
        changes = jax.tree.map(lambda a, b: np.abs(a - b).max(), params[reached], plain[reached])
        assert max(jax.tree.leaves(changes)) > 1e-3


def test_evaluation_counts_every_example_once():
    subject, model = trainer("model=[{type: dense, features: 4}, {type: frames}, {type: dense}]")
    x, y = subject.data.examples.take(subject.data.splits["test"])
    assert len(x) == 101
    _, hidden, _, logits = jax.jit(model.activations)(subject.state.variables, x)
    squares = np.sort(hidden**2)
    scores = subject.evaluate("test")
    assert scores["test_accuracy"] == (np.argmax(logits, 1) == y).sum() / 101
    assert_close(scores["test_loss"], -jax.nn.log_softmax(logits)[np.arange(101), y].mean(), 1e-5)
    assert_close(
        scores["test_frames/top_energy"], (squares[:, 2:].sum(1) / squares.sum(1)).mean(), 1e-5
    )


def test_the_result_does_not_depend_on_the_device_count():
    command = [sys.executable, ROOT / "train.py", "small.yaml", "workdir=other", *SPECIFIED]
    subprocess.run(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"}, check=True)
    run(*SPECIFIED)
    assert_close(rows(), rows("other"), 1e-3)


def test_an_interrupted_run_resumes_to_the_same_result(monkeypatch):
    whole = run("workdir=whole")
    save = Workdir.save

    def interrupt(self, step, state):
        if step > 5:
            raise KeyboardInterrupt
        save(self, step, state)

    with monkeypatch.context() as patch:
        patch.setattr(Workdir, "save", interrupt)
        assert train.main(["small.yaml"]) == 130
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 12, "lo')
    assert run()["params_sha256"] == whole["params_sha256"]
    assert rows() == rows("whole")


def test_a_finished_run_is_left_alone_and_can_be_extended():
    first, before = run(LINEAR), contents()
    assert run(LINEAR) == first
    assert contents() == before
    assert run(LINEAR, "steps=17", "log_every=5")["step"] == 17
    assert [row["step"] for row in rows()] == [4, 8, 12, 15, 16, 17]
    assert configfile.load("run/config.yaml").optimizer.horizon == 12


def test_another_run_is_never_overwritten(capsys):
    run(LINEAR)
    before = contents()
    assert (
        train.main(
            [
                "small.yaml",
                LINEAR,
                "optimizer.lr=0.5",
                "steps=3",
                "data.path=null",
                "data.name=digits",
            ]
        )
        == 2
    )
    error = capsys.readouterr().err
    for part in ("optimizer.lr was 0.01, and is now 0.5", "data has changed", "already at step 12"):
        assert part in error
    with filelock.FileLock("run/.lock"):
        assert train.main(["small.yaml", LINEAR, "steps=20"]) == 2
    assert "in use" in capsys.readouterr().err
    assert contents() == before


def test_a_users_own_config_yaml_is_never_overwritten():
    Path("small.yaml").rename("config.yaml")
    assert train.main(["config.yaml", "workdir=."]) == 2
    assert Path("config.yaml").read_text() == SMALL


def test_one_step_trains_whatever_the_warm_up():
    summary = run(LINEAR, "steps=1", "optimizer.warmup_steps=500")
    assert [row["step"] for row in rows()] == [summary["step"]] == [1]


def test_a_non_finite_loss_stops_the_run(capsys):
    assert train.main(["teacher", LINEAR, "optimizer={name: sgd, lr: 1e30}"]) == 1
    assert "task_loss is inf at step 2" in capsys.readouterr().err
    assert not Path("runs/teacher/summary.json").exists()


@pytest.mark.parametrize(
    "override, message",
    [
        ("model.3.features=7", "model.3 gives 7 outputs, but the data needs 3"),
        ("model.2.active=16", "model.2 (poisson): active must be"),
        ("model.1.penalty.top=9", "model.1 (frames): b must be"),
        ("data.path=nowhere", "nowhere does not exist"),
    ],
)
def test_a_mistake_exits_with_2(capsys, override, message):
    assert train.main(["small.yaml", override]) == 2
    assert message in capsys.readouterr().err


def test_a_batch_that_the_devices_do_not_divide_is_refused(capsys, monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 3)
    assert train.main(["small.yaml"]) == 2
    assert "batch_size 8" in capsys.readouterr().err


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with display.progress_bar(0, 50) as show:
        show(25, {"loss": 0.5})
    output = capsys.readouterr().out
    assert "━" in output
    assert "25/50" in output
