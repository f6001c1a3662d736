import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import PAGES, assert_close, snippets
from matplotlib.figure import Figure
from runs import contents, finish, read_until, run, start, summary_of
from sklearn.linear_model import Lasso

import bhreg
import train
from reglab import data, study
from reglab.base import home
from reglab.base.errors import UsageError
from reglab.config import configfile
from reglab.inference import load_run
from reglab.study import fingerprint, trials

BASE = """
steps: 60
batch_size: 20
data:
  name: teacher
  teacher: {variables: 3, degree: 2, terms: 2, train_size: 60, test_size: 20}
  validation: 20
  standardize: columns
model: [{type: polynomial, degree: 2, lower_degrees: false}]
optimizer: {name: sgd, lr: 0.1}
"""
STUDY = """
base: base.yaml
workdir: study
tuning_seeds: 2
arms:
  tuned: {grid: {model.0.weight: [1e30, 0.01, 3]}}
  heavy: {set: {model.0.weight: 3}}
  wild: {set: {model.0.weight: 1e30}}
criteria:
  - claim: A *light* <b>weight</b> | wins
    all: [{metric: test_mse, arm: tuned, below: heavy, factor: 1}]
  - claim: So does a wild one
    all: [{metric: test_mse, arm: wild, below: heavy}]
    otherwise: Discard it.
"""


@pytest.fixture(autouse=True)
def files(scratch_folders):
    Path("base.yaml").write_text(BASE)
    Path("study.yaml").write_text(STUDY)


def results():
    return json.loads(Path("study/results.json").read_bytes())


def pretend(*overrides):
    """Runs the study without training, and returns the config of each run that it made."""
    made = []

    def fake(config, dataset):
        made.append(config)
        return {"validation_loss": config.optimizer.lr, "test_loss": 2.5}

    arguments = ["criteria=[]", "metrics=[]", "seeds=2", *overrides]
    study.run(study.load(configfile.read("study.yaml", arguments)), fake, [])
    return made


def test_a_study_tunes_compares_reports_and_resumes(monkeypatch):
    jax.clear_caches()  # another test may have compiled the same program
    compiled, runs = [], []

    def note(event, seconds, **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compiled.append(len(runs))

    def counted(config, dataset=None, run=train.run):
        runs.append(config)
        return run(config, dataset)

    monkeypatch.setattr(train, "run", counted)
    jax.monitoring.register_event_duration_secs_listener(note)
    assert train.main(["study.yaml"]) == 0
    jax.monitoring.unregister_event_duration_listener(note)
    assert len(runs) == 2 * 3 + 3 + 2 * 5
    assert max(compiled) <= 2  # the first run diverges before its evaluation is compiled

    found = results()
    assert found["settings"]["tuned"] == {"model.0.weight": 0.01}
    assert found["arms"]["wild"] == {"diverged": [1] * 5}
    alone = run("model.0.weight=0.01", "seed=3", config="base.yaml")
    assert (
        alone["params_sha256"] == summary_of(f"study/{found['runs']['tuned'][3]}")["params_sha256"]
    )
    assert found["arms"]["tuned"]["test_mse"][3] == alone["test_mse"]
    assert len(set(found["arms"]["tuned"]["test_mse"])) == 5
    assert alone["step_flops"] > 6 * 20 * 6

    report = Path("study/report.md").read_text("utf-8")
    assert report.splitlines()[:2] == [
        r"1. **met**: A \*light\* \<b\>weight\</b\> \| wins",
        "2. **not met**: So does a wild one. Discard it.",
    ]
    assert Path("study/figures/metrics.png").read_bytes().startswith(b"\x89PNG")

    runs.clear()
    shutil.rmtree(f"study/{found['runs']['heavy'][1]}")
    assert train.main(["study/config.yaml"]) == 0
    assert [(config.seed, config.model[0].weight) for config in runs] == [(1, 3)]
    assert results()["arms"]["heavy"]["test_mse"] == found["arms"]["heavy"]["test_mse"]

    before = contents("study")
    assert train.main(["base.yaml", "workdir=study"]) == 2
    assert contents("study") == before


def test_the_choice_ignores_test_scores_and_a_sweep_shares_equal_runs():
    def fake(config, dataset):
        weight = config.model[0].weight
        calls.append(weight)
        scores = {"validation_loss": abs(weight - config.steps), "test_loss": -weight}
        return scores | {f"unpruned_{name}": -value for name, value in scores.items()}

    calls = []
    arguments = [
        "arms={a: {unpruned: b, grid: {model.0.weight: [1, 2, 3]}}, c: {set: {steps: 9}}}",
        "sweep={one: {steps: 1}, two: {steps: 2}}",
        *("model.0.prune=4", "criteria=[]", "metrics=[]", "seeds=[7, 3]"),
    ]
    study.run(study.load(configfile.read("study.yaml", arguments)), fake, [])
    choices = {name: list(setting.values()) for name, setting in results()["settings"].items()}
    assert choices == {
        "a": [1], "b": [3], "c": [],
        "a@one": [1], "b@one": [3], "c@one": [], "a@two": [2], "b@two": [1], "c@two": [],
    }  # fmt: skip
    assert results()["arms"]["b@one"]["test_loss"] == [3, 3]
    assert len(calls) == 2 * (2 * 3 + 1)


@pytest.mark.parametrize(
    "override", ["set={optimizer: {lr: 5}}", "set.optimizer.lr=5", "grid.optimizer.lr=[5]"]
)
def test_an_arm_changes_only_the_keys_that_it_names(override):
    plan = study.load(configfile.read("study.yaml", [f"arms.heavy.{override}"]))
    assert plan.entries["heavy"].configs[0].optimizer == plan.base.optimizer.model_copy(
        update={"lr": 5}
    )


def test_a_preset_is_refused_where_every_option_would_override_it(capsys):
    Path("full.yaml").write_text(
        configfile.dump(configfile.load("base.yaml").model_dump(mode="json"))
    )
    assert train.main(["full.yaml", "model.0.penalty.preset=specified"]) == 2
    assert "write penalty=PRESET" in capsys.readouterr().err


def test_lasso_is_scikit_learns_on_the_layers_monomials():
    summary = run("lasso=0.05", "model.0.audit=4", config="base.yaml")
    dataset = data.load(configfile.load("base.yaml").data, 0)
    x, y = dataset.examples.take(dataset.splits["train"])
    basis = bhreg.full_basis(3, 2, 2)
    design = (x[:, None].astype(float) ** basis.exponents()).prod(-1)
    design, unit = design / np.sqrt((design**2).mean(0)), np.sqrt((y**2).mean())
    fitted = Lasso(0.05 * unit, fit_intercept=False, tol=1e-9).fit(design, y)
    raw = x * dataset.scaling.std + dataset.scaling.mean
    assert_close(load_run("runs/base").outputs(raw)[:, 0], fitted.predict(design), 1e-3)
    assert_close(summary["train_loss"], ((fitted.predict(design) - y[:, 0]) ** 2).mean(), 1e-3)
    assert (
        0.999 * summary["bh/fresh_response"] <= summary["bh/sup_lower"] <= summary["bh/sup_upper"]
    )
    assert run("lasso=0.05", "model.0.audit=4", "model.0.prune=2", config="base.yaml")[
        "lasso_converged"
    ]


@pytest.mark.parametrize(
    "override, message",
    [
        ("arms.heavy.grid={steps: [1, 2]}", "tuned has 3, heavy has 2"),
        ("arms.heavy.set={model.0.wieght: 1}", "in arm heavy:\n  model.0: unknown key 'wieght'"),
        ("arms.heavy.set={model.0.features: 7}", "in arm heavy: model.0 gives 7 outputs"),
        ("arms.heavy.set={seed: 1}", "belongs to the whole study"),
        ("arms.heavy.unpruned=whole", "no block with prune"),
        ("arms={../up: {}}", "should match pattern"),
        ("criteria.0.all.0.below=hevy", "did you mean 'heavy'"),
        ("arms.tuned.grid.model.0.weight=[0,1,0,5]", "has model.0.weight=0 twice"),
        ("arms.tuned.grid={model.0.penalty: [default, {preset: default}]}", "twice"),
        ("arms.heavy.set.data.image_size=8", "data.image_size does nothing"),
        ("arms.Heavy={}", "differ only in case"),
        ("arms.hevy=null", "did you mean 'heavy'"),
        ("select=test_loss", "^validation_"),
        ("seeds=[1, 1]", "a seed twice"),
        ("seeds=1e9", "seeds"),
        ("data.validation=0", "tuned on validation data"),
        ("workdir=.", "this command did not write"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(capsys, override, message):
    Path("report.md").write_text("mine")
    assert train.main(["study.yaml", override]) == 2
    assert message in capsys.readouterr().err
    assert not Path("study").exists()


def test_trials_of_other_code_stop_the_study_and_stay_as_they_are(monkeypatch):
    code = fingerprint.current()
    assert {"jax", "train.py", "bhreg/layer.py", "reglab/data/dataset.py"} <= code.keys()
    assert "reglab/study/report.py" not in code
    pretend("arms={a: }")
    before = contents("study")
    monkeypatch.setattr(fingerprint, "current", lambda: code | {"train.py": "other"})
    with pytest.raises(UsageError, match=r"(?s)change to train\.py\. Add workdir=NEW.*report\.md"):
        pretend("arms={a: }", "seeds=3")
    assert contents("study") == before

    monkeypatch.setattr(fingerprint, "current", lambda: code | {"net.py": "of a new arm"})
    assert not pretend("arms={a: }")
    Path("study", fingerprint.FILE).unlink()
    with pytest.raises(UsageError, match="other code may have made them"):
        pretend("arms={a: }")


def test_a_blank_arm_runs_unless_it_takes_out_one_of_the_base():
    Path("child.yaml").write_text("base: study.yaml\ncriteria:\narms:\n  wild:\n  baseline:\n")
    plan = study.load(configfile.read("child.yaml"))
    assert list(plan.entries) == ["tuned", "heavy", "baseline"]
    assert plan.entries["baseline"].configs == [plan.base]
    pretend("arms={a: , b: {set: }}")
    assert list(study.load(configfile.read("study/config.yaml")).entries) == ["a", "b"]


def test_a_damaged_outcome_is_made_again():
    pretend("arms={a: }", "seeds=4")
    paths = [Path("study", folder, "trial.json") for folder in results()["runs"]["a"]]
    damaged = [paths[0].read_text().replace("2.5", "9.5"), "[1]", paths[3].read_text()]
    for path, text in zip(paths, damaged, strict=False):
        path.write_text(text)
    assert [config.seed for config in pretend("arms={a: }", "seeds=4")] == [0, 1, 2]
    assert results()["arms"]["a"]["test_loss"] == [2.5] * 4


def test_runs_of_one_program_are_consecutive_and_old_programs_are_dropped(monkeypatch):
    dropped = []
    monkeypatch.setattr(jax, "clear_caches", lambda: dropped.append(True))
    monkeypatch.setattr(trials, "MAX_PROGRAMS", 2)
    made = pretend("arms={a: {grid: {optimizer.lr: [1, 2], model.0.degree: [1, 2, 3, 4, 5]}}}")
    assert [config.model[0].degree for config in made] == sorted([1, 2, 3, 4, 5] * 4)
    assert len(dropped) == 2


def test_users_words_stay_text_in_figures_the_report_and_the_terminal(monkeypatch, capsys):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    pretend(
        "arms={_a: {grid: {optimizer.lr: [1, 2]}}, 64: {grid: {optimizer: {lr: [3, 4]}}}}",
        r'criteria=[{claim: "\e[2J", all: [{metric: test_loss, arm: 64, below: _a}]}]',
    )
    assert [text.get_text() for text in drawn[-1].legends[0].get_texts()] == ["_a", "64"]
    assert "\x1b" not in capsys.readouterr().out + Path("study/report.md").read_text("utf-8")
    with pytest.raises(UsageError, match="64 could be a number or an arm"):
        pretend("arms={a: , 64: }", "criteria=[{claim: c, all: [{metric: m, arm: a, below: 64}]}]")


def test_a_misspelt_metric_is_named_after_the_first_seed(capsys):
    assert train.main(["study.yaml", "metrics=[test_accuracy, test_mes]"]) == 2
    assert "did you mean 'test_mse'" in capsys.readouterr().err
    assert not list(Path("study").glob("runs/*/*seed1"))


@pytest.mark.parametrize("name", [name for name in home.shipped_configs() if "/" in name])
def test_a_shipped_study_has_both_forms_and_a_report_with_its_criteria(name):
    plan = study.load(configfile.read(name))
    assert {"specified", "recommended"} <= {entry.arm for entry in plan.entries.values()}
    assert len(plan.seeds) >= 5
    Path("again.yaml").write_text(configfile.dump(plan.tree), "utf-8")
    assert study.load(configfile.read("again.yaml")).entries == plan.entries
    report = PAGES[f"{name}/report.md"].replace("\\", "")
    assert all(criterion.claim in report for criterion in plan.study.criteria)


@pytest.mark.parametrize(
    "name, unmatched", [("bh", ["finder"]), ("frames", []), ("poisson", ["gaussian_fixed"])]
)
def test_the_arms_of_a_shipped_study_have_equal_parameter_counts(name, unmatched):
    table = PAGES[f"studies/{name}/report.md"].split("## Arms")[1].split("##")[0]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines() if line.startswith("|")]
    assert len({row[1] for row in rows[2:] if row[0].split("@")[0] not in unmatched}) == 1
    assert len(rows) - 2 == len(study.load(configfile.read(f"studies/{name}")).entries)


def test_the_example_in_the_docs_loads():
    Path("example.yaml").write_text(snippets("studies.md", "yaml")[0], "utf-8")
    assert len(study.load(configfile.read("example.yaml")).entries) > 1


# Notes each trial that it trains. The doomed worker stalls after its first checkpoint.
WORKER = """
import time
from reglab.run.workdir import Workdir
begin, save = Workdir.begin, Workdir.save
def noted(self, state):
    with open("began", "a") as file:
        print(self.config.workdir, self.step, file=file)
    return begin(self, state)
def stalled(*arguments):
    save(*arguments)
    print("stalled", file=__import__("sys").stderr)
    time.sleep(1000)
Workdir.begin = noted
"""


@pytest.mark.thorough
def test_three_workers_with_one_killed_give_the_results_of_one():
    def untimed():
        found = results()
        return found | {"arms": [arm | {"step_ms": 0} for arm in found["arms"].values()]}

    arguments = ["checkpoint_every=30", "arms.wild=null", "criteria=[]"]
    arguments.append("arms.tuned.grid.model.0.weight=[0.01, 3, 1e30]")
    assert train.main(["study.yaml", *arguments]) == 0
    alone = untimed()
    shutil.rmtree("study")
    doomed = start(*arguments, config="study.yaml", prelude=WORKER + "Workdir.save = stalled")
    read_until(doomed.stderr, "stalled")
    workers = [start(*arguments, config="study.yaml", prelude=WORKER) for _ in range(2)]
    for worker in workers:
        read_until(worker.stdout, "trial ")
    doomed.kill()
    for worker in workers:
        assert "The report is" in finish(worker)[0]
    assert untimed() == alone
    began = Path("began").read_text().splitlines()
    assert len(set(began)) == len(began) == len(list(Path("study").glob("runs/*/*"))) + 1
    assert began[0].removesuffix(" 0") + " 30" in began
