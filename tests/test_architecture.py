import ast
import inspect
import re
import subprocess
import sys

import pytest
from helpers import ROOT

import bhreg
import frames
import poissonrf

METHODS = ["bhreg", "frames", "poissonrf"]
ORDER = [
    "base",
    "tasks",
    "data",
    "models",
    "evaluation",
    "config",
    "run",
    "inference",
    "estimator",
    "study",
    "command",
]
MATHS = {"chex", "flax", "jax", "jaxtyping", "numpy", "optax", "scipy", "threadpoolctl"}
PURE_STANDARD_LIBRARY = {
    "abc",
    "bisect",
    "collections",
    "dataclasses",
    "functools",
    "inspect",
    "itertools",
    "math",
    "operator",
    "typing",
}


def imports(package):
    names = set()
    for path in [*(ROOT / package).rglob("*.py"), *ROOT.glob(f"{package}.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


@pytest.mark.parametrize("package", METHODS)
def test_a_method_imports_only_itself_and_maths(package):
    roots = {name.split(".")[0] for name in imports(package)}
    assert roots - MATHS - PURE_STANDARD_LIBRARY == {package}


def test_importing_the_methods_loads_nothing_heavy():
    code = "import sys, bhreg, frames, poissonrf; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    loaded = {name.split(".")[0] for name in output.split()}
    assert loaded >= set(METHODS)
    assert not loaded & {"reglab", "orbax", "tensorflow_datasets", "matplotlib", "sklearn"}


def test_penalized_apply_is_a_light_import():
    code = "import sys, reglab; print('jax' in sys.modules);"
    code += "reglab.penalized_apply; print(*sys.modules)"
    first, *modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).split()
    assert (first, b"flax" in modules) == (b"False", True)
    assert not {b"orbax", b"pydantic", b"tensorflow_datasets", b"sklearn"} & set(modules)


@pytest.mark.parametrize("level", range(len(ORDER)), ids=ORDER)
def test_a_folder_imports_only_from_those_under_it(level):
    assert {path.stem for path in (ROOT / "reglab").glob("[!_]*")} == {*ORDER, "py"}
    names = imports(f"reglab/{ORDER[level]}")
    used = {name.split(".")[1] for name in names if name.startswith("reglab.")}
    assert names
    assert used <= set(ORDER[: level + 1])


def test_the_core_knows_nothing_of_pruning_and_the_trainer_is_short():
    core = [ROOT / "train.py", *ROOT.glob("reglab/run/*.py"), ROOT / "reglab/config/settings.py"]
    core.remove(ROOT / "reglab/run/formula.py")  # it counts its terms as a pruned block does
    assert [path.name for path in core if b"prun" in path.read_bytes().lower()] == []
    assert len(core[0].read_bytes().splitlines()) < 300


def test_no_library_module_imports_the_trainer():
    assert not [name for name in imports("reglab") if "train" in name.split(".")]


def test_only_the_trainer_calls_pmap_and_it_names_no_method():
    sources = [ROOT / "train.py"]
    sources += [path for package in [*METHODS, "reglab"] for path in (ROOT / package).rglob("*.py")]
    calls = [path.name for path in sources for _ in re.findall(rb"\bpmap\(", path.read_bytes())]
    assert calls == ["train.py"]
    assert not re.search(rb"bhreg|frames|poisson", sources[0].read_bytes())


@pytest.mark.parametrize("package", [bhreg, frames, poissonrf])
def test_the_penalties_share_one_signature(package):
    parameters = inspect.signature(package.penalty).parameters
    positional = [name for name, p in parameters.items() if p.kind is not p.KEYWORD_ONLY]
    assert positional == ["params", "batch", "spec"]
    assert {"key", "state", "axis_name"} <= set(parameters)
    assert hasattr(package.penalty, "lower")
    assert {package.Spec()} == {package.PRESETS["default"]}
