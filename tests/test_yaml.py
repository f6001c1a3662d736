import re
from pathlib import Path

import pytest

from reglab import study
from reglab.base.errors import UsageError
from reglab.config import configfile

LAUGHS = "[1, 1]"
for level in range(12):
    LAUGHS = f"[&a{level} {LAUGHS}{f', *a{level}' * 8}]"
MERGES = "a0: &a0 {k: 1}\n" + "\n".join(
    f"a{k + 1}: &a{k + 1} {{<<: [{', '.join([f'*a{k}'] * 9)}]}}" for k in range(12)
)


def write(text, name="c.yaml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, "utf-8")
    return name


def load(text, *overrides):
    return configfile.load(write(f"base: mlp\n{text}"), overrides)


@pytest.mark.parametrize(
    "text, message",
    [
        ("steps: 10.000", "could be 10 or 10000"),
        ("steps: '1.500'", "could be 1.5 or 1500"),
        ("steps: 1,000", "without separators"),
        ("steps: 1.000.000", "without separators"),
        ("data: {validation: 1.000}", "could be 1 or 1000"),
        ("model.0.features: 1.000", "could be 1 or 1000"),
        ("optimizer:\n  lr: 0,001", "without separators"),
        ("optimizer: {lr: 0,001}", "0,001 on line 2 could be one number or two"),
        ("spikes: {block: 0, sizes: [0,1, 0,5]}", "0,1 on line 2"),
        ("spikes: {block: 0, sizes: [1,000]}", "1,000 on line 2"),
        ("optimizer: {lr: 1}\noptimizer.lr: 2", "optimizer.lr is set twice"),
        ("data: {name: digits, image_size: 8}", "data.image_size does nothing"),
        ("data.teacher.noise: 1", "data.teacher does nothing"),
        ("workdir: s3://x", "workdir: s3://x is a URL"),
        ("workdir: gs://", "write gs://BUCKET/PATH"),
        ("optimizer: {lr:0.1}", "a space after the colon"),
        ("optimizer:\n\tlr: 0.1", "not tabs"),
        ("data: {path: 'https://x/d.npz'}", "https:// is not supported"),
        ("loss: s3://x/f.py:f", "s3:// is not supported"),
        pytest.param(f"steps: {LAUGHS}", "counting its aliases", id="aliases"),
        pytest.param(MERGES, "counting its aliases", id="merges"),
        pytest.param("steps: " + "[" * 400 + "]" * 400, "nests more than", id="deep"),
        pytest.param("steps: &a [*a]", "nests more than", id="circular"),
        pytest.param("a" + ".a" * 400 + ": 1", "nests more than", id="dots"),
        pytest.param("steps: 0x" + "f" * 9000, "valid integer", id="long"),
        pytest.param("#" * 2**20, "not a config", id="huge"),
        pytest.param(f"steps: {[1] * 10**5}", "not a config", id="wide"),
    ],
)
def test_what_is_ambiguous_unused_or_oversized_is_refused_briefly(text, message):
    with pytest.raises(UsageError, match=re.escape(message)) as caught:
        load(text)
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize("override", ["steps=10.000", "seeds=[1.000]", "arms.a.grid.steps=[2.000]"])
def test_a_count_with_a_separator_is_refused_in_overrides_and_grids(override):
    with pytest.raises(UsageError, match="could be"):
        study.load(configfile.read("mlp", ["arms={a: }", override]))


def test_plain_numbers_are_left_alone():
    config = load(
        "steps: 1e4\nseed: 100.0\noptimizer: {lr: 0.001, clip_norm: 1.500, weight_decay: 1.000}",
        "spikes={block: 0, sizes: [1,2,4]}",
    )
    assert (config.steps, config.seed, config.spikes.sizes) == (10_000, 100, (1, 2, 4))
    assert (config.optimizer.lr, config.optimizer.clip_norm) == (0.001, 1.5)
    assert repr(config.optimizer.weight_decay) == "1.0"


@pytest.mark.parametrize("name", ["2024", "007", "1e-3", "1.10", "2024-01-01", "true"])
def test_a_path_keeps_its_spelling(name):
    config = load(f"workdir: {name}\ndata: {{path: {name}}}")
    assert config.workdir == config.data.path == Path.cwd() / name
    configfile.copy("c.yaml", [], Path("copy.yaml"))
    assert configfile.load("copy.yaml").workdir == config.workdir


def test_numbers_name_arms_and_points():
    text = "base: mlp\narms: {1e-3: }\nsweep: {64: {batch_size: 64}, 0.10: {optimizer.lr: 0.1}}"
    plan = study.load(configfile.read(write(text), ["sweep.0.10.steps=7"]))
    assert list(plan.entries) == ["1e-3@64", "1e-3@0.10"]
    assert plan.entries["1e-3@0.10"].configs[0].steps == 7


def test_choices_and_null_may_be_in_any_case():
    shouted = ["data.task=REGRESSION", "data.standardize=None", "data.name=Digits", "lasso=NONE"]
    shouted += ["model.0.activation=ReLU", "model.0.type=Dense", "model.2.penalty=Specified"]
    plain = [text.lower().replace("lasso=none", "lasso=null") for text in shouted]
    assert configfile.load("bh", shouted) == configfile.load("bh", plain)
    assert configfile.load("bh", shouted).data.standardize == "none"
    assert configfile.load("bh", ["model.2.penalty=none"]).model[2].penalty is None


def test_the_source_given_last_is_read(caplog):
    write("base: mlp\ndata: {path: d.npz}", "b.yaml")
    for layer in ("data: {name: digits}", "data.name: digits"):
        data = configfile.load(write(f"base: b.yaml\n{layer}")).data
        assert (data.name, data.path) == ("digits", None)
    assert configfile.load("teacher", ["data.path=d.npz"]).data.path.name == "d.npz"
    assert not caplog.text
    assert load("data: {name: digits, path: d.npz}").data.path.name == "d.npz"
    assert "data.path takes the place of data.name" in caplog.text


def test_no_break_spaces_may_space_a_file():
    config = load("optimizer:\n\xa0\xa0lr:\xa00.5\nworkdir: a\xa0b")
    assert (config.optimizer.lr, config.workdir.name) == (0.5, "a\xa0b")


def test_dotted_keys_and_merge_keys_work_in_a_file():
    config = load("optimizer.lr: 1\nmodel: [&a {type: dense, features: 5}, {<<: *a, features: 3}]")
    assert (config.optimizer.lr, config.optimizer.warmup_steps) == (1, 200)
    assert [block.features for block in config.model] == [5, 3]


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_runs_own_config_runs_where_it_sits(caplog, encoding, newline):
    tree = configfile.load("mlp", ["data.path=d.npz"]).model_dump(mode="json")
    tree["data"]["image_size"] = 8
    Path("b").mkdir()
    text = configfile.RUN_HEADER + configfile.dump(tree)
    Path("b/config.yaml").write_text(text, encoding, newline=newline)
    assert configfile.load("b/config.yaml").workdir == Path.cwd() / "b"
    assert configfile.load("b/config.yaml", ["workdir=c"]).workdir == Path.cwd() / "c"
    assert not caplog.text
    assert configfile.load(write("base: mlp\nworkdir: a", "b/config.yaml")).workdir.name == "a"


def test_python_files_are_found_from_where_they_are_named():
    text = """
    loss: f.py:f
    model: [{source: net.py:Net}, {source: "package.module:Net"}]
    arms: {a: {grid: {model.0.source: [../g.py:G]}}}
    """
    write(text, "sub/b.yaml")
    configfile.copy(write("base: sub/b.yaml"), ["sweep.p.model.0.source=h.py:H"], Path("sub/copy"))
    tree, here = configfile.read("sub/copy"), Path.cwd()
    assert tree["loss"] == f"{here}/sub/f.py:f"
    assert tree["model"] == [{"source": f"{here}/sub/net.py:Net"}, {"source": "package.module:Net"}]
    assert tree["arms"]["a"]["grid"] == {"model.0.source": [f"{here}/g.py:G"]}
    assert tree["sweep"] == {"p": {"model.0.source": f"{here}/h.py:H"}}
