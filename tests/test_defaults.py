"""What a run gives on tables in real units, with few options set."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close, thorough
from runs import contents, rows, run, summary_of
from sklearn import datasets

import train
from reglab import data
from reglab.config import configfile
from reglab.inference import load_run

RAW = "model.0.normalize=false", "data.standardize=none"
TABLE = "{data: {path: d.npz}, model: [{type: polynomial, degree: 2}], optimizer: {lr: 0.03}}"
DIGITS = "{workdir: run, steps: 20, data: {name: digits}, model: [{type: dense}]}"


@pytest.fixture(autouse=True)
def configs(scratch_folders):
    Path("table.yaml").write_text(TABLE)
    Path("digits.yaml").write_text(DIGITS)


def fit(x, y, *overrides, workdir="run"):
    cut = len(x) * 4 // 5
    np.savez("d.npz", x_train=x[:cut], y_train=y[:cut], x_test=x[cut:], y_test=y[cut:])
    return run(f"workdir={workdir}", *overrides, config="table.yaml")


def as_printed(formula, x):
    code = formula.replace("·", "*").replace("^", "**")
    return eval(code, {f"h{j}": column for j, column in enumerate(x.T)} | {"tanh": np.tanh})


def model_of(*overrides, config="digits.yaml"):
    config = configfile.load(config, overrides)
    return config.build_model(data.load(config.data, 0))


@pytest.mark.parametrize("power, optimizer", [(1, "adamw"), (2, "adamw"), (2, "sgd")])
def test_a_polynomial_block_keeps_the_scale_of_a_table(rng, power, optimizer):
    x = rng.uniform(-2, 2, (500, 1))
    y = 3 * x[:, 0] ** power
    assert fit(x, y, f"optimizer.name={optimizer}")["test_mse"] < 1e-4 * y.var()


def test_examples_are_normalised_behind_a_learned_layer_and_as_specified():
    def normalizes(blocks, *overrides):
        return model_of(f"model=[{blocks}]", *overrides).stages[-1].layer.normalize

    assert normalizes("{type: polynomial, degree: 1}") == "terms"
    assert normalizes("{type: dense, features: 3}, {type: polynomial}") is True
    specified = "{type: polynomial, degree: 1, penalty: specified}"
    assert normalizes(specified) is normalizes(specified, "model.0.penalty=null") is True


def test_an_arm_drops_a_penalty_and_keeps_the_layer():
    block = "model=[{type: poisson, penalty: {normalize: false}}]"
    control = model_of(block, "model.0.penalty=null")
    assert control.stages[0].layer.spec.normalize is False
    assert not control.weights


@pytest.mark.parametrize(
    "overrides", [(), ("model.0.prune=6",), ("lasso=0.01",)], ids=["trained", "pruned", "lasso"]
)
@pytest.mark.parametrize("seed", [0, *map(thorough, (1, 2, 3))])
def test_units_and_offsets_change_no_prediction(seed, overrides):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(500, 3))
    y = x[:, 0] * x[:, 1] - 2 * x[:, 2] + 0.1 * rng.normal(size=500)
    units = rng.choice([-1, 1], 4) * 10 ** rng.uniform(-9, 9, 4)
    offsets = units * rng.uniform(-1e4, 1e4, 4)
    assert fit(x, y, *overrides)["test_mse"] < 0.02
    moved = x * units[:3] + offsets[:3]
    summary = fit(moved, y * units[3] + offsets[3], *overrides, workdir="moved")
    predictions = (load_run("moved").predict(moved) - offsets[3]) / units[3]
    assert_close(predictions, load_run("run").predict(x), 1e-4)
    for (formula,) in summary.get("formulas", {}).values():
        assert_close((as_printed(formula, moved) - offsets[3]) / units[3], predictions, 1e-5)


def test_pruning_finds_the_energy_in_raw_units(rng):
    x = rng.uniform([1, 0, 0], [10, 30, 100], (500, 3))
    m, v, h = x.T
    y = m * v**2 / 2 + 9.81 * m * h
    summary = fit(x, y, *RAW, "model.0.degree=3", "model.0.prune=4")
    assert summary["pruned_parameters"] == 2
    assert_close(as_printed(summary["formulas"]["model.0"][0], x), y, 1e-5)


@pytest.mark.parametrize("overrides", [RAW, ("model.0.activation=tanh",)], ids=["raw", "tanh"])
def test_a_formula_gives_the_models_predictions(rng, overrides):
    x = rng.uniform(-1, 1, (500, 1))
    summary = fit(x, 1013.25 + 2 * x[:, 0], *overrides, "model.0.degree=1", "model.0.prune=4")
    assert_close(as_printed(summary["formulas"]["model.0"][0], x), load_run("run").predict(x), 3e-7)


def test_lasso_has_a_free_intercept_and_converges(rng):
    x = rng.uniform(-1, 1, (500, 2))
    y = 1e4 + 2 * x[:, 0] + x[:, 0] ** 2
    summary = fit(x, y, *RAW, "model.0.degree=4", "lasso=1e-4")
    assert summary["lasso_converged"] == 1
    assert summary["test_mse"] < np.spacing(np.float32(1e4)) ** 2
    fit(x, y := 100 + 2 * x[:, 0], *RAW, "model.0.degree=1", "lasso=0.1", workdir="line")
    assert load_run("line").predict(x).mean() == pytest.approx(y.mean(), abs=0.01)


@pytest.mark.parametrize("unit", [1e20, 1e-25])
def test_the_squared_error_of_a_large_or_small_target_is_in_float64(rng, unit):
    x = rng.normal(size=(100, 2))
    summary = fit(x, unit * x[:, 0], "model=[{type: dense}]", "steps=20")
    opened = load_run("run")
    expected = ((opened.predict(x[80:]) - unit * x[80:, 0]) ** 2).mean()
    scores = summary["test_mse"], opened.evaluate(x[80:], unit * x[80:, 0])["mse"]
    np.testing.assert_allclose(scores, expected, rtol=1e-5)
    np.testing.assert_allclose(
        rows()[0]["mse"] / rows()[0]["loss"], opened.task.scaling.std**2, 1e-5
    )


def test_layer_norm_ignores_a_large_mean(rng):
    x, model = (
        rng.normal(size=(200, 64)),
        model_of("model=[{type: norm, kind: layer}, {type: dense}]"),
    )
    variables = {"params": {"model.0": {"scale": np.ones(64), "bias": np.zeros(64)}}}
    expected = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    assert_close(model.inputs_of(variables, (3000 + x).astype(np.float32), 1), expected, 1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("seed", [0, 1])
def test_the_default_frames_block_is_no_worse_under_spikes_than_the_plain_layer(seed):
    def spiked(block):
        blocks = f"{{type: dense, features: 64, activation: relu}}, {{type: norm}}, {block}"
        settings = "steps=1000", "optimizer.lr=3e-3", "spikes={block: 2, sizes: [1]}"
        model, folder = f"model=[{blocks}, {{type: dense}}]", f"workdir={len(block)}"
        summary = run(model, folder, f"seed={seed}", *settings, config="digits.yaml")
        return summary["test_spike/activations/1/accuracy"]

    plain = spiked("{type: tensor, features: 64, activation: relu}")
    assert spiked("{type: frames, activation: relu}") >= plain


def test_a_frames_block_clips_unless_it_sees_a_tables_own_columns(rng):
    x = rng.normal(size=(50, 4))
    np.savez("d.npz", x_train=x, y_train=x[:, 0], x_test=x, y_test=x[:, 0])
    blocks = "model=[{type: frames}, {type: frames}, {type: dense}]"
    stages = model_of(blocks, config="table.yaml").stages
    assert [stage.layer.clip for stage in stages[:2]] == [None, "relative"]


def test_more_steps_follow_the_longer_schedule_unless_a_horizon_is_set():
    run(config="digits.yaml")
    fresh = run("steps=400", "workdir=fresh", config="digits.yaml")["test_accuracy"]
    assert run("steps=400", config="digits.yaml")["test_accuracy"] > fresh - 0.03 > 0.8
    run("optimizer.horizon=20", "workdir=set", config="digits.yaml")
    assert run("steps=400", "workdir=set", config="digits.yaml")["test_accuracy"] < 0.3


def test_taking_an_option_away_is_another_run():
    run("data.standardize=none", "optimizer.horizon=20", config="digits.yaml")
    assert train.main(["digits.yaml"]) == 2
    run("data.standardize=none", "optimizer.horizon=null", "steps=21", config="digits.yaml")
    assert configfile.load("run/config.yaml").optimizer.horizon is None


@pytest.mark.parametrize("kind", ["sequences", "bytes"])
def test_columns_in_other_units_share_no_scale(rng, kind):
    x = rng.normal(size=(600, 4, 2)) * [1e4, 0.01] + [1e5, 0.05]
    if kind == "bytes":
        x = np.column_stack([rng.integers(0, 255, 600), rng.integers(0, 2, (600, 70))]).astype("u1")
    y = 2.5 * x.reshape(600, -1)[:, -1]
    assert fit(x, y, "model=[{type: dense}]")["test_mse"] < 1e-4 * y.var()


def test_pruning_keeps_a_separable_classifiers_logits_in_bounds():
    x, y = datasets.load_wine(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    summary = fit(x[order], y[order], "optimizer.lr=0.001", "model.0.prune=8")
    assert summary["train_accuracy"] == 1
    assert summary["train_loss"] > 1e-3  # an unbounded refit takes it to 0


def test_a_warm_up_fits_its_run(caplog):
    summary = run("steps=100", "optimizer.warmup_steps=2000", config="digits.yaml")
    assert summary["test_accuracy"] > 0.35
    assert "cut to 10" in caplog.text


def test_the_best_step_outlives_a_resume_and_is_what_the_run_gives(rng):
    x, y = rng.normal(size=(100, 40)), rng.integers(0, 2, 100)  # noise, so it only overfits
    settings = "model=[{type: dense}]", "keep_best=validation_loss", "data.validation=30"
    first = fit(x, y, *settings, "steps=40")
    summary = fit(x, y, *settings, "steps=80")
    best = min(rows(), key=lambda row: row["validation_loss"])
    assert summary["best_step"] == first["best_step"] == best["step"] < 40
    assert summary["validation_loss"] == best["validation_loss"] < rows()[-1]["validation_loss"]
    opened = load_run("run")
    assert (opened.step, opened.best_step) == (80, best["step"])
    assert opened.evaluate(x[80:], y[80:])["loss"] == pytest.approx(summary["test_loss"], 1e-5)

    rising = fit(x, y, *settings, "steps=40", "keep_best=validation_accuracy", workdir="rising")
    assert rising["validation_accuracy"] == max(r["validation_accuracy"] for r in rows("rising"))
    assert train.main(["table.yaml", *settings, "keep_best=validation_mse"]) == 2


def change_a_coefficient(path):
    records = json.loads(path.read_bytes())
    records["model.0"]["coeffs"][0] = 9
    path.write_text(json.dumps(records))


def test_a_pruned_model_is_checked_and_made_again(rng, capsys):
    x = rng.uniform(-1, 1, (500, 2))
    summary = fit(x, x[:, 0] * x[:, 1] + 0.1 * rng.normal(size=500), "model.0.prune=1", "steps=30")
    before, path = contents(), Path("run/pruned.json")
    Path("run/summary.json").unlink()
    assert train.main(["run", "--evaluate"]) == 0
    assert f"test_mse {summary['test_mse']:.4g}"[:-1] in capsys.readouterr().out
    for damage in (change_a_coefficient, Path.unlink, lambda p: p.write_text('{"model.0": {"t')):
        damage(path)
        assert train.main(["run", "--evaluate"]) == 2
        assert "pruned.json is missing or damaged" in capsys.readouterr().err
        assert train.main(["run/config.yaml"]) == 0
        assert contents() == before
    assert train.main(["run/config.yaml", "model.0.prune=null"]) == 0
    assert not path.exists()
    assert summary_of()["test_mse"] == summary["unpruned_test_mse"]
