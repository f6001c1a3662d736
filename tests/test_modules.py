"""Users' own modules and losses, and the layers that keep state or draw."""

import importlib
import json
import re
import shutil
import sys
from pathlib import Path

import flax.serialization
import jax
import nets
import numpy as np
import pytest
from helpers import ROOT, assert_close, images, thorough
from runs import LINEAR, contents, finish, rows, run, start, summary_of, trainer, variables_of

import train
from reglab.base import code
from reglab.base.errors import UsageError
from reglab.inference import load_run

NET = (
    "model=[{type: module, source: net.py:Net, weights: {frames: 0.5, head: 0.25}}, {type: dense}]"
)


@pytest.fixture(autouse=True)
def net(small):
    shutil.copy(ROOT / "tests/nets.py", "net.py")


def module(name, **keys):
    return "model=" + json.dumps(
        [{"type": "module", "source": f"net.py:{name}", **keys}, {"type": "dense"}]
    )


def model_of(*overrides, config="small.yaml"):
    config = train.configfile.load(config, overrides)
    return config.build_model(train.data.load(config.data, 0))


def edit(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


@pytest.mark.thorough
def test_a_modules_sites_are_weighted_and_diagnosed():
    summary, row = run(NET), rows()[-1]
    weighted = (
        0.5 * row["frames/penalty"] + 0.25 * row["bh/penalty"] + 3e-4 * row["poisson/penalty"]
    )
    assert row["loss"] == pytest.approx(row["task_loss"] + weighted, 1e-6)
    assert {"test_bh/ratio", "test_frames/gradient_top_energy", "test_poisson/kurtosis"} < {
        *summary
    }


@pytest.mark.parametrize(
    "model, block, change",
    [
        (module("Plain"), "", "head/bias was float32[4], and is now float32[5]"),
        thorough(NET, "Residual_0:", "head/coeffs was float32[15, 4], and is now float32[15, 5]"),
    ],
    ids=["plain", "penalised"],
)
def test_a_module_trains_resumes_and_opens_from_the_runs_own_copy(
    capsys, caplog, model, block, change
):
    plan = model, "optimizer.horizon=20"
    unbroken = run(*plan, "steps=20", "workdir=unbroken")
    run(*plan, "steps=7")
    run(*plan, "steps=20")
    jax.tree.map(np.testing.assert_array_equal, variables_of(), variables_of("unbroken"))
    assert variables_of()[f"batch_stats:model.0:{block}BatchNorm_0:mean"].all()

    edit("net.py", "nn.relu", "nn.gelu")
    assert run(*plan, "steps=20") == summary_of()
    assert re.search(r"net\.py:(Net|Plain) has changed since step 20", caplog.text)
    edit("net.py", "width: int = 4", "width: int = 5")
    before = contents()
    assert train.main(["small.yaml", *plan, "steps=30"]) == 2
    assert change in capsys.readouterr().err
    assert contents() == before

    Path("net.py").unlink()
    Path("run").rename("moved")
    with pytest.raises(UsageError, match="trust_code"):
        load_run("moved")
    assert train.main(["moved", "--evaluate"]) == 2
    assert train.main(["moved", "--evaluate", "--trust-code"]) == 0
    assert f"test_loss {unbroken['test_loss']:.4g}"[:-1] in capsys.readouterr().out
    assert train.main(["moved/config.yaml", "steps=21"]) == 0


@pytest.mark.thorough
def test_a_killed_module_run_ends_as_an_unbroken_one_and_runs_as_a_study():
    from test_faults import wait_for

    run(NET, "steps=200", "workdir=unbroken")
    wait_for(process := start(NET, "steps=200"), "*[05]")
    process.kill()
    finish(process, -9)
    run(NET, "steps=200")
    jax.tree.map(np.testing.assert_array_equal, variables_of(), variables_of("unbroken"))
    study = ["small.yaml", NET, "workdir=study", "seeds=2"]
    study.append("arms={with: {}, without: {set: {model.0.weights.frames: null}}}")
    assert train.main(study) == 0
    (trial,) = Path("study").glob("runs/without/*seed0")
    assert "frames/penalty" not in rows(trial)[0]
    edit("net.py", "nn.relu", "nn.gelu")
    assert train.main(study) == 2


def test_a_study_stops_if_its_file_is_edited_while_it_runs():
    def trial(config, dataset):
        edit("net.py", "nn.relu", "nn.gelu")
        return {"test_loss": 1.0}

    tree = train.configfile.read("small.yaml", [module("Counter"), "arms={a: {}}", "metrics=[]"])
    with pytest.raises(UsageError, match=r"before a change to .*net\.py:Counter"):
        train.study.run(train.study.load(tree), trial, [])
    assert len(list(Path("run").glob("runs/a/*"))) == 1


DEEP = module("Deep", weights={"stack": 2, "twice/FrameAverage_0#2": None})


def test_scanned_sites_are_weighted_by_path():
    assert model_of(DEEP).weights == {
        "model.0/stack/FrameAverage_0": 2,
        "model.0/twice/FrameAverage_0": 0.01,
    }


@pytest.mark.thorough
def test_scanned_sites_keep_their_states():
    subject, workdir = trainer(DEEP)
    subject.advance(0, 2)
    coherence = subject.state.penalties["model.0/stack/FrameAverage_0"].coherence
    assert len(set(coherence.tolist())) == 3
    scores = workdir.evaluator.evaluate(subject.state.variables, "validation")
    assert 0 < scores["validation_frames/gradient_top_energy"] <= 1


def test_jitted_and_partitioned_layers_train_and_models_differ_by_the_sites_that_are_on():
    assert "test_frames/top_energy" in run(module("Odd"))
    models = [model_of(module("Deep", weights={"frames": None, p: 1})) for p in ("stack", "twice")]
    assert models[0] != models[1]


def test_each_file_gets_its_own_neighbours(monkeypatch):
    for k in range(3):
        Path(f"v{k}/parts").mkdir(parents=True)
        Path(f"v{k}/parts/sizes.py").write_text(f"SIZE = {k}")
        Path(f"v{k}/net.py").write_text("from parts import sizes\ndef size(): return sizes.SIZE")
    monkeypatch.syspath_prepend("v0")
    own = importlib.import_module("parts.sizes")
    sources = [f"{Path(f'v{k}/net.py').resolve()}:size" for k in (1, 2)]
    assert [code.find(source)() for source in sources] == [1, 2]
    assert [file.name for file in code.load(sources[1]).files] == ["net.py", "sizes.py"]
    assert sys.modules.pop("parts.sizes") is own
    del sys.modules["parts"]


def test_changed_code_scores_the_best_step_again_and_spares_a_finished_run():
    plan = module("Counter"), "keep_best=validation_loss"
    first = run(*plan)
    edit("net.py", "return x\n", "return -9 * x\n")
    assert run(*plan, "spikes.block=0")["test_loss"] == first["test_loss"]
    assert run(*plan, "steps=13")["validation_loss"] > 2 * first["validation_loss"]


def test_a_file_is_found_beside_its_config_with_the_files_that_it_imports():
    Path("own").mkdir()
    Path("own/parts.py").write_text("import flax.linen as nn\nLayer = nn.Dense")
    Path("own/net.py").write_text("from parts import Layer\ndef make(n): return Layer(n)")
    Path("own/c.yaml").write_text(
        "base: ../small.yaml\nmodel: [{type: module, source: net.py:make, options: {n: 3}}]"
    )
    summary = run(config="own/c.yaml")
    shutil.rmtree("own")
    with np.load("small.npz") as data:
        scores = load_run("run", trust_code=True).evaluate(data["x_test"], data["y_test"])
    assert scores["loss"] == pytest.approx(summary["test_loss"], 1e-5)


@pytest.mark.parametrize(
    "old, new, override, message",
    [
        (
            "nn.relu(h)",
            "nn.relu(g)",
            NET,
            "NameError: name 'g' is not defined\n  File \"{}\", line 19",
        ),
        ("class Net(", "class Net[", NET, "({}, line 23)"),
        ("import bhreg", "import bhregg", NET, '"{}", line 6'),
        ("", "", module("Nett"), "did you mean 'Net'"),
        ("", "", module("Net", options={"widht": 3}), "unexpected keyword argument 'widht'"),
        ("", "", module("Net", weights={"haed": 1}), "matches no layer"),
        ("", "", module("Deep", weights={"bh": 1}), "matches no layer"),
        ("deterministic=not train", "deterministic=False", NET, "a `train` argument"),
        ("return x\n", "return x, x\n", module("Counter"), "one array"),
        ("", "", "loss=net.py:mean_absolute", "one value for each example"),
        ("", "", "freeze=[model.9]", "freeze: 'model.9' is no path"),
        ("", "", "init_from=net.py", "needs a run's folder or a Flax .msgpack"),
    ],
)
def test_a_mistake_is_named_with_its_place(capsys, old, new, override, message):
    edit("net.py", old, new)
    assert train.main(["small.yaml", LINEAR, "data.task=regression", override]) == 2
    assert message.format(Path("net.py").resolve()) in capsys.readouterr().err


def test_statistics_span_the_devices_and_evaluation_leaves_them_alone():
    x = np.arange(8.0)[:, None]
    np.savez("small.npz", x_train=x, y_train=np.arange(8) % 2, x_test=x, y_test=np.arange(8) % 2)
    model = (
        "model=[{type: module, source: net.py:Counter}, {type: norm, kind: batch}, {type: dense}]"
    )
    finish(start(model, "steps=1", "data.validation=0", "data.standardize=none", devices=4))
    saved = variables_of()
    assert_close([saved[f"batch_stats:model.1:{n}"][0] for n in ("mean", "var")], [0.35, 1.425])
    assert (saved["counts:model.0:calls"], saved["counts:model.0:mean"]) == (1, 3.5)
    opened = load_run("run", trust_code=True)
    assert_close(opened.outputs(x[:1]), opened.outputs(x)[:1])


def test_dropout_has_a_mask_for_each_example_device_and_step():
    x, y = np.ones((8, 64)), np.arange(8 * 64.0).reshape(8, 64) / 7
    np.savez("small.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    _, workdir = trainer("model=[{type: dropout, rate: 0.5}]", "data.validation=0")

    def masks(key):
        return workdir.model.penalized({"params": {}}, x[:2], None, key, {})[0]

    keys = jax.random.split(jax.random.key(0), 2)
    on_four = jax.vmap(masks, None, axis_name="devices", axis_size=4)
    assert len(np.unique(np.reshape([on_four(key) for key in keys], (16, 64)), axis=0)) == 16
    np.testing.assert_array_equal(workdir.model.outputs({"params": {}}, x), x)


@pytest.mark.parametrize(
    "shape, blocks, shapes",
    [
        ((8, 6), "{type: conv, features: 3}, {type: norm}, {type: pool}",
         [(8, 6, 1), (8, 6, 3), (8, 6, 3), (36,)]),
        ((3, 8, 6), "{type: dropout}, {type: pool, size: null}", [(8, 6, 3), (8, 6, 3), (3,)]),
        ((8, 6), "{type: conv, features: 3, kernel: [2], strides: 2}", [(8, 6), (12,)]),
        ((8, 6), "{type: norm}", [(48,), (48,)]),
    ],
)  # fmt: skip
def test_examples_keep_their_shape_until_a_block_needs_a_vector(rng, shape, blocks, shapes):
    x, y = images(rng, 40, shape)
    np.savez("small.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    stages = model_of(f"model=[{blocks}, {{type: dense}}]").stages
    assert [stage.taken for stage in stages] == shapes
    expected = np.moveaxis(x, 1, -1) if len(shape) == 3 else x.reshape(40, *shapes[0])
    np.testing.assert_array_equal(stages[0].receive(x.reshape(40, -1)), expected)


def test_convolutions_learn_outside_the_compiled_loop(rng):
    x, y = images(rng, 80, (6, 6))
    np.savez("small.npz", x_train=x, y_train=y // 5, x_test=x, y_test=y // 5)
    model = (
        "model=[{type: conv, features: 4}, {type: norm, kind: batch}, {type: pool}, {type: dense}]"
    )
    assert run(model, "steps=40", "checkpoint_every=40")["test_accuracy"] >= 0.9
    assert (trainer(model, "workdir=other")[0].capacity == 1) == (jax.default_backend() == "cpu")


@pytest.mark.parametrize("layer, method", [("frames",) * 2, ("poisson",) * 2, ("polynomial", "bh")])
def test_the_shipped_cnn_holds_each_layer(layer, method):
    model = model_of("data.name=digits", f"model.0.options.layer={layer}", config="cnn")
    assert [kind.method for kind in model.sites.values()] == [method]


def test_a_users_loss_is_trained_on_and_reported(rng):
    x, y = np.zeros((211, 1)), rng.exponential(size=211) ** 2
    np.savez("small.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    long = "steps=300", "checkpoint_every=300", "steps_per_call=100", "log_every=300"
    summary = run(LINEAR, "loss=net.py:absolute", "batch_size=200", "eval_every=300", *long)
    opened = load_run("run", trust_code=True)
    assert opened.predict(x[:1]) == pytest.approx(np.median(y), abs=0.1)  # the mean is about 2
    errors = np.abs(opened.predict(x) - y) / opened.task.scaling.std
    assert summary["test_loss"] == pytest.approx(errors.mean(), 1e-5)


def test_a_run_starts_from_a_file_or_a_run_and_leaves_frozen_paths_alone(caplog):
    source = nets.Residual().init(jax.random.key(5), np.ones((2, 8)), False)
    Path("w.msgpack").write_bytes(flax.serialization.to_bytes(source))
    blocks = "{type: dense, features: 8}, {type: module, source: net.py:Residual}, {type: dense}"
    common = f"model=[{blocks}]", "optimizer.weight_decay=1"
    run(*common, "init_from=w.msgpack", "freeze=Dense_0")
    assert "no match for params/model.0/bias" in caplog.text
    first, own = variables_of(), source["params"]
    np.testing.assert_array_equal(first["params:model.1:Dense_0:kernel"], own["Dense_0"]["kernel"])
    assert (first["params:model.1:TensorTrain_0:core_0"] != own["TensorTrain_0"]["core_0"]).all()
    signs = first["constants:model.1:FrameAverage_0:frames:signs"]
    np.testing.assert_array_equal(signs, source["constants"]["FrameAverage_0"]["frames"].signs)

    run(*common, "init_from=run", "freeze=[0, model.1]", "workdir=second", "seed=1")
    second = variables_of("second")
    changed = {
        name.split(":")[1]
        for name in first
        if name[0] == "p" and (first[name] != second[name]).any()
    }
    assert changed == {"model.2"}
