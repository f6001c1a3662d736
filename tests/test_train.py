import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import ROOT, assert_close, cifar_archive, run_examples
from runs import DEFAULT, LINEAR, SMALL, UNSCHEDULED, contents, rows, run, summary_of, trainer

import train
from reglab.base import progress
from reglab.base.errors import RunError
from reglab.config import configfile
from reglab.data import embedded
from reglab.evaluation import scores as evaluation
from reglab.inference import load_run
from reglab.run import checkpoints, lease
from reglab.run.metrics import Tally, check_finite

pytestmark = pytest.mark.usefixtures("small")


def test_the_quickstart_learns_the_digits_and_writes_its_files(capsys):
    assert train.main([str(ROOT / "configs/quickstart.yaml")]) == 0
    folder = Path("runs/quickstart")
    summary = summary_of(folder)
    assert summary["test_accuracy"] >= 0.96
    assert {"test_loss", "step_ms", "params_sha256", "parameters", "versions"} <= set(summary)
    assert len(summary["devices"]) == jax.device_count()
    last = rows(folder)[-1]
    assert {"loss", "bh/penalty", "frames/penalty", "poisson/penalty"} <= set(last)
    assert configfile.load(folder / "config.yaml").steps == summary["step"] == last["step"]
    assert b"bh/penalty" in next(folder.glob("tensorboard/events.*")).read_bytes()
    output = capsys.readouterr().out
    assert f"{summary['test_accuracy']:.4g}" in output.split("step 1500/1500")[1]
    assert "\x1b" not in output
    digits = embedded.digits()
    correct = load_run(folder).predict(digits.x_test) == digits.y_test
    assert correct.mean() == summary["test_accuracy"]
    run_examples("runs.md")


def test_the_teacher_is_fitted_and_pruned(capsys):
    assert train.main(["teacher"]) == 0
    summary = summary_of("runs/teacher")
    assert summary["unpruned_test_mse"] < 0.01  # a quarter of the noise's variance
    assert summary["test_mse"] < summary["unpruned_test_mse"]
    record = json.loads(Path("runs/teacher/pruned.json").read_bytes())["model.0"]
    assert len(record["terms"]) == summary["pruned_parameters"] < 16
    assert record["formulas"][0] in capsys.readouterr().out


def test_the_other_blocks_train_and_a_classifier_is_pruned_and_spiked():
    blocks = [
        "{type: gaussian, features: 12}",
        "{type: tensor, features: 8, budget: 60}",
        "{type: norm, kind: layer}",
        "{type: frames, layer: cp, order: 2, kind: permutation, clip: 2, penalty: null}",
        "{type: polynomial, features: 8, degree: 2, terms: 40, prune: 12}",
        "{type: dense}",
    ]
    summary = run(
        f"model=[{', '.join(blocks)}]",
        "data.validation=30",
        "steps=200",
        "steps_per_call=100",
        "log_every=200",
        "eval_every=200",
        "checkpoint_every=200",
        "spikes={block: 3, sizes: [1e-6, 9]}",
    )
    assert summary["unpruned_test_accuracy"] > 0.6
    record = json.loads(Path("run/pruned.json").read_bytes())["model.4"]
    promised = record["validation_losses"][str(len(record["terms"]))]
    assert summary["validation_loss"] == pytest.approx(promised, 1e-3)
    assert summary["pruned_parameters"] <= summary["parameters"] - 8 * (40 - 12)
    assert "frames/penalty" not in rows()[0]
    with np.load("small.npz") as arrays:
        scores = load_run("run").evaluate(arrays["x_test"], arrays["y_test"])
    assert scores["loss"] == pytest.approx(summary["test_loss"], 1e-4)
    for place in ("inputs", "activations", "weights"):
        assert summary[f"test_spike/{place}/1e-06/loss"] == pytest.approx(
            summary["test_loss"], 1e-3
        )
        assert summary[f"test_spike/{place}/9/loss"] > 1.1 * summary["test_loss"]


@pytest.mark.thorough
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
    assert_close(load_run("run").predict(x), y, 1e-3)


@pytest.mark.parametrize("overrides", [DEFAULT, UNSCHEDULED], ids=["default", "specified"])
def test_each_penalty_changes_the_parameter_gradients(overrides):
    subject, _ = trainer("optimizer={name: sgd, lr: 1}", *overrides)
    start = jax.device_get(subject.state)

    def step(weighted):
        subject.state = jax.device_put(start, subject.state.step.sharding)
        weights = {site: 0 * w + (site == weighted) for site, w in subject.fixed.weights.items()}
        subject.fixed = subject.fixed._replace(weights=weights)
        metrics = subject.advance(0, 1)
        return metrics, jax.device_get(subject.state.variables["params"])

    _, plain = step(None)
    for index, method, reached in [(1, "frames", 0), (2, "poisson", 2), (3, "bh", 3)]:
        (metrics, params), reached = step(f"model.{index}"), f"model.{reached}"
        assert_close(metrics["loss"], metrics["task_loss"] + metrics[f"{method}/penalty"])
        changes = jax.tree.map(lambda a, b: np.abs(a - b).max(), params[reached], plain[reached])
        assert max(jax.tree.leaves(changes)) > 1e-3


@pytest.mark.parametrize("least_batch", [8, 512])
def test_evaluation_counts_every_example_once(monkeypatch, least_batch):
    monkeypatch.setattr(evaluation, "BATCH", least_batch)
    subject, workdir = trainer(LINEAR)
    x, y = subject.data.examples.take(subject.data.splits["test"])
    assert len(x) == 101
    logits = workdir.model.outputs(subject.state.variables, x)
    scores = workdir.evaluator.evaluate(subject.state.variables, "test")
    assert scores["test_accuracy"] == int((np.argmax(logits, 1) == y).sum()) / 101
    assert_close(scores["test_loss"], -jax.nn.log_softmax(logits)[np.arange(101), y].mean(), 1e-5)


def test_a_finished_run_is_left_alone_and_can_be_extended():
    first, before = run(LINEAR), contents()
    assert run(LINEAR) == first
    assert contents() == before
    assert run(LINEAR, "steps=17", "log_every=5")["step"] == 17
    assert [row["step"] for row in rows()] == [4, 8, 12, 15, 16, 17]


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
    with lease.hold(Path("run").resolve()), ThreadPoolExecutor() as other:
        assert other.submit(train.main, ["small.yaml", LINEAR, "steps=20"]).result() == 2
    assert "in use" in capsys.readouterr().err
    assert contents() == before


def test_a_users_own_config_yaml_is_never_overwritten():
    Path("small.yaml").rename("config.yaml")
    assert train.main(["config.yaml", "workdir=."]) == 2
    assert Path("config.yaml").read_text() == SMALL


def test_one_step_trains_whatever_the_warm_up():
    summary = run(LINEAR, "steps=1", "optimizer.warmup_steps=500")
    assert [row["step"] for row in rows()] == [summary["step"]] == [1]


@pytest.mark.parametrize(
    "override, message",
    [
        ("optimizer={name: sgd, lr: 1e3}", r"is inf at step \d;"),
        ("optimizer.options.b1=1", "param_norm is nan at step 1"),
    ],
)
def test_a_non_finite_step_stops_the_run_and_is_not_saved(capsys, override, message):
    assert train.main(["teacher", LINEAR, override, "checkpoint_every=1"]) == 1
    error = capsys.readouterr().err
    assert re.search(message, error)
    saved, _ = checkpoints.newest(Path("runs/teacher/checkpoints").resolve())
    assert f"at step {saved.step + 1 if saved else 1};" in error


def test_the_gradient_norms_statistics_span_calls_and_rows(rng):
    norms, tally = rng.lognormal(size=(30, 100)), Tally()
    tally.add(
        dict.fromkeys(["loss", "grad_norm", "param_norm"], np.full(9, 1e3)), 1.0, unsettled=20
    )
    for call in norms:
        tally.add({"loss": call, "grad_norm": call, "param_norm": call}, 1.0)
        tally.pop_means()
    assert tally.summary()["grad_norm_variance"] == pytest.approx(norms.var())
    assert tally.summary()["grad_norm_p99"] == pytest.approx(np.sort(norms, None)[2969], 0.005)


def test_the_first_term_at_fault_is_named():
    metrics = dict.fromkeys(
        ["loss", "grad_norm", "param_norm", "bh/penalty"], np.array([1, np.nan, np.nan])
    )
    with pytest.raises(RunError, match="bh/penalty is nan at step 12"):
        check_finite(metrics | {"task_loss": np.array([1, 1, np.nan])}, start=10)


def test_spikes_can_be_added_to_a_finished_run_whose_logs_stay_safe():
    first, logged = run(LINEAR), rows()
    second = run(LINEAR, "spikes.block=0")
    assert "test_spike/inputs/1/loss" in second
    assert second["params_sha256"] == first["params_sha256"]
    shutil.rmtree("run/checkpoints")
    assert train.main(["small.yaml", LINEAR]) == 2
    assert rows() == logged


@pytest.mark.parametrize(
    "override, message",
    [
        ("model.3.features=7", "model.3 gives 7 outputs, but the data needs 3"),
        ("model.2.active=16", "model.2 (poisson): active must be"),
        ("model.1.penalty.top=9", "model.1 (frames): b must be"),
        ("model.2.rates=0.1", "give rates, or else active"),
        (
            "model=[{type: dense, features: 1e6}, {type: dense, features: 1e6}, {type: dense}]",
            "model.1 (dense): the model reaches",
        ),
        ("hosts.index=0", "give coordinator, count and index"),
        ("hosts={count: 1, bind: '127.0.0.1:99999'}", "written HOST:PORT"),
        ("spikes.block=4", "spikes.block must be"),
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
    with progress.progress_bar(0, 50) as show:
        show(25, {"loss": 0.5})
    output = capsys.readouterr().out
    assert "━" in output
    assert "25/50" in output
