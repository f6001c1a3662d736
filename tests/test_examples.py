import runpy

import numpy as np
import pytest
from helpers import ROOT, thorough

OPTIONAL = {"frames_nnx": "flax.nnx", "frames_equinox": "equinox"}
LORENZ = ROOT / "examples/lorenz.py"
PENALIZED = [
    path if path.stem.endswith("_jax") else thorough(path)
    for path in sorted(set(ROOT.glob("examples/*.py")) - {LORENZ})
]


@pytest.mark.parametrize("path", PENALIZED, ids=lambda path: path.stem)
def test_a_few_added_lines_lower_the_penalised_statistic(path, capsys):
    if path.stem in OPTIONAL:  # NNX is always installed, but breaks with a JAX that is too new
        pytest.importorskip(OPTIONAL[path.stem], exc_type=(ImportError, AttributeError))
    runpy.run_path(str(path))
    without, with_penalty = (float(s.split()[-1]) for s in capsys.readouterr().out.splitlines())
    assert with_penalty < 0.8 * without
    assert 0 < path.read_text("utf-8").count("# added") <= 10


def test_the_lorenz_equations_are_recovered(capsys):
    found = runpy.run_path(str(LORENZ))["found"]
    x, y, z, xy, xz = (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1)
    laws = {x: [-10, 28, 0], y: [10, -1, 0], z: [0, 0, -8 / 3], xy: [0, 0, 1], xz: [0, -1, 0]}
    assert set(map(tuple, found.exponents)) == set(laws)
    np.testing.assert_allclose(found.coeffs, [laws[tuple(t)] for t in found.exponents], 0.03)
    assert capsys.readouterr().out.count("/dt = ") == 3
