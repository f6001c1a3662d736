import dataclasses
import re
from pathlib import Path

import pytest
from helpers import PAGES, ROOT, run_examples, snippets
from ruamel.yaml import YAML

import bhreg
import frames
import poissonrf
from reglab import data
from reglab.config import configfile
from reglab.config import settings as config
from reglab.data.config import TeacherConfig
from reglab.evaluation import spikes
from reglab.models import blocks
from reglab.study.config import Arm, Comparison, Criterion, StudyConfig


def table(page, heading, first_column):
    """The keys of the table under a heading, with their defaults where it gives one."""
    section = PAGES[page].split(f"# {heading}\n")[1].split(f"| {first_column} | Default |")[1]
    rows = re.findall(r"^\| `(\w+)` \|(?: `(.*?)` \|)?", section.split("\n\n")[0], re.MULTILINE)
    return {key: YAML(typ="safe").load(default) if default else ... for key, default in rows}


# The example in runs.md needs the quickstart's folder, so the quickstart's test runs it.
@pytest.mark.parametrize("page", [name for name in PAGES if snippets(name) and name != "runs.md"])
def test_the_python_examples_run(page):
    run_examples(page)


def test_the_example_module_has_a_site_of_each_method():
    Path("net.py").write_text(snippets("models.md")[0], "utf-8")
    Path("mine.yaml").write_text(snippets("models.md", "yaml")[0], "utf-8")
    config = configfile.load("mine.yaml")
    assert config.build_model(data.load(config.data, 0)).weights == {
        "model.0/Residual_0/framed": 0.1,
        "model.0/PoissonFeatures_0": 0.0003,
        "model.0/Polynomial_0": 0.001,
    }


def test_the_config_example_loads():
    Path("example.yaml").write_text(snippets("configs.md", "yaml")[0], "utf-8")
    assert configfile.load("example.yaml").model[3].penalty.probes == 256


@pytest.mark.parametrize(
    "heading, section",
    [
        ("Run", config.Config),
        ("data", config.DataConfig),
        ("data.teacher", TeacherConfig),
        ("optimizer", config.OptimizerConfig),
        ("spikes", spikes.SpikeConfig),
        ("hosts", config.HostsConfig),
        ("conv", blocks.Conv),
        ("pool", blocks.Pool),
        ("module", blocks.Module),
        ("frames", blocks.Frames),
        ("polynomial", blocks.Polynomial),
        ("poisson", blocks.Poisson),
        ("Study", StudyConfig),
        ("arms", Arm),
        ("criteria", Criterion),
        ("A comparison", Comparison),
    ],
)
def test_every_config_key_is_listed_with_its_default(heading, section):
    listed = table("configs.md", heading, "Key")
    assert set(listed) == set(section.model_fields) - {"type", "activation", "features", "penalty"}
    for key, default in listed.items():
        actual = section.model_fields[key].default
        assert default in (..., list(actual) if isinstance(actual, tuple) else actual), key


@pytest.mark.parametrize("package", [bhreg, frames, poissonrf])
def test_every_option_is_listed_with_its_default(package):
    listed = table(f"{package.__name__}.md", "The penalty", "Option")
    assert listed == dataclasses.asdict(package.Spec())


def test_every_link_leads_to_a_file_and_a_heading():
    for page, text in PAGES.items():
        path = ROOT / page if (ROOT / page).exists() else ROOT / "docs" / page
        for name, anchor in re.findall(
            r"\]\(([^)#]*)#?([^)]*)\)", re.sub("```.*?```", "", text, flags=re.S)
        ):
            target = path.parent / name if name else path
            assert target.exists(), (page, name)
            heading = f"# {anchor.replace('-', ' ')}\n"
            assert not anchor or heading in target.read_text("utf-8").lower(), (page, anchor)
