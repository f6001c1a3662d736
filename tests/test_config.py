import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import bhreg
import train
from reglab.base import home
from reglab.base.errors import UsageError
from reglab.command import cli
from reglab.config import configfile
from reglab.config.optimizer import Name, OptimizerConfig


@pytest.mark.parametrize("name", [name for name in home.shipped_configs() if "/" not in name])
def test_a_shipped_config_survives_being_written_and_read(name):
    config = configfile.load(name, ["data.path=t.txt"] * (name in ("formula", "transformer")))
    assert config.workdir == Path.cwd() / "runs" / name
    Path("again.yaml").write_text(configfile.dump(config.model_dump(mode="json")), "utf-8")
    assert configfile.load("again.yaml") == config


@pytest.mark.parametrize("name", ["cifar10", "studies/bh_degrees"])
def test_a_copy_stands_alone_and_overwrites_nothing(name):
    assert train.main([name, "steps=7", "--copy", "mine.yaml"]) == 0
    assert train.main([name, "--copy", "mine.yaml"]) == 2
    assert configfile.read("mine.yaml", ["workdir=w"]) == configfile.read(
        name, ["steps=7", "workdir=w"]
    )


def test_a_base_is_merged_and_found_beside_its_child():
    Path("é dir").mkdir()
    Path("é dir/parent.yaml").write_text("base: mlp\nseed: 3\noptimizer: {lr: 1e-2}")
    lines = ["base: parent.yaml", "steps: 1e4", "model: [{type: dense}]", "optimizer: {name: sgd}"]
    Path("é dir/child.yaml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    config = configfile.load("é dir/child.yaml")
    assert (config.seed, config.steps, len(config.model)) == (3, 10_000, 1)
    assert (config.optimizer.name, config.optimizer.lr, config.optimizer.warmup_steps) == (
        "sgd",
        0.01,
        200,
    )


def test_overrides_reach_lists_presets_and_paths():
    overrides = [
        "model.2.penalty=specified",
        "model.2.penalty.probes=8",
        "workdir=1e-3 #2",
    ]
    config = configfile.load("bh", overrides)
    assert config.model[2].penalty == bhreg.Spec(form="probes", probes=8)
    assert config.workdir.name == "1e-3 #2"
    assert (
        configfile.load("bh", ["model.2.penalty=specified"]).model[2].penalty
        == bhreg.PRESETS["specified"]
    )


def test_an_override_leaves_the_twin_of_a_yaml_anchor_alone():
    Path("c.yaml").write_text(
        "base: mlp\nmodel: [&a {type: dense, features: 5}, *a, {type: dense}]"
    )
    assert [b.features for b in configfile.load("c.yaml", ["model.0.features=9"]).model] == [
        9,
        5,
        None,
    ]


@pytest.mark.parametrize(
    "override, message",
    [
        ("stpes=3", "unknown key 'stpes'; did you mean 'steps'?"),
        ("optimizer.weightdecay=1", "did you mean 'weight_decay'?"),
        ("model.2.degre=3", "model.2: unknown key 'degre'; did you mean 'degree'?"),
        ("model.2.penalty.probe=3", "model.2.penalty: unknown key 'probe'; did you mean 'probes'?"),
        ("model.2.penalty.probes=0", "model.2.penalty: probes must be"),
        ("model.2.penalty=spec", "model.2.penalty.preset: Input should be 'default'"),
        ("model.0.type=dens", "did you mean 'dense'?"),
        ("model.0.features=null", "model.0 needs features"),
        ("model.7.weight=0", "a position from 0 to 2"),
        ("model=[]", "at least one block"),
        ("optimizer.options.beta1=0.8", "adamw has no option 'beta1'"),
        ("optimizer.lr=.nan", "optimizer.lr: Input should be a finite number"),
        ("steps=true", "steps cannot be true"),
        ("steps=2.5", "steps: Input should be a valid integer"),
        ("steps=0", "steps: Input should be greater than 0"),
        ("steps.x=1", "inside the single value"),
        ("steps", "key=value"),
    ],
)
def test_a_wrong_override_is_named(override, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        configfile.load("bh", [override])


@pytest.mark.parametrize(
    "text, message",
    [
        ("base: c.yaml", "cycle"),
        ("base: quickstrt", "did you mean 'quickstart'"),
        ("base: mlp\nseed: 1\nseed: 2", 'duplicate key "seed"'),
        ("", "key: value"),
        ("steps: 3", "model: this key is required"),
    ],
)
def test_a_wrong_file_is_explained(text, message):
    Path("c.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        configfile.load("c.yaml")


def test_help_shows_the_usage_and_the_shipped_configs(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.parse(["--help"])
    output = capsys.readouterr().out
    assert "CONFIG [key=value" in output
    assert re.search(r"quickstart +All three", output)


@pytest.mark.parametrize(
    "schedule, middle, end",
    [("constant", 2, 2), ("cosine", 1.25, 0.5), ("linear", 1.25, 0.5), ("exponential", 1, 0.5)],
)
def test_schedules_warm_up_and_decay(schedule, middle, end):
    config = OptimizerConfig(
        lr=2, schedule=schedule, warmup_steps=9, horizon=29, final_fraction=0.25
    )
    rates = config.planned(999).learning_rate(jnp.array([0, 9, 19, 29, 99]))
    np.testing.assert_allclose(rates, [0.2, 2, middle, end, end], rtol=1e-5)


@pytest.mark.parametrize("name", Name.__args__)
def test_every_optimizer_descends_and_decays_only_matrices(name):
    params = {"kernel": jnp.ones((2, 2)), "bias": jnp.ones(2)}

    def update(weight_decay, slope):
        return step(OptimizerConfig(name=name, lr=0.1, weight_decay=weight_decay).planned(9), slope)

    @jax.jit
    def step(planned, slope):
        optimizer = planned.build()
        return optimizer.update(optax.tree.scale(slope, params), optimizer.init(params), params)[0]

    assert (update(0, 1)["kernel"] < 0).all()
    decayed = update(0.5, 0)
    assert (decayed["bias"] == 0).all()
    np.testing.assert_allclose(decayed["kernel"], -0.1 if name == "lamb" else -0.05, rtol=1e-5)


def test_clipping_and_options_reach_the_optimizer():
    config = OptimizerConfig(
        name="sgd", lr=1, horizon=9, clip_norm=1, options={"momentum": 0.5, "nesterov": True}
    )
    optimizer, grads = config.planned(9).build(), jnp.array([3.0, 4.0])
    np.testing.assert_allclose(
        optimizer.update(grads, optimizer.init(grads))[0], [-0.9, -1.2], rtol=1e-5
    )
