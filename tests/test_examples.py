import runpy

import pytest
from helpers import ROOT

OPTIONAL = {"frames_nnx": "flax.nnx", "frames_equinox": "equinox"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_a_few_added_lines_lower_the_penalised_statistic(path, capsys):
    if path.stem in OPTIONAL:  # NNX is always installed, but breaks with a JAX that is too new
        pytest.importorskip(OPTIONAL[path.stem], exc_type=(ImportError, AttributeError))
    runpy.run_path(str(path))
    without, with_penalty = (float(s.split()[-1]) for s in capsys.readouterr().out.splitlines())
    assert with_penalty < 0.8 * without
    assert 0 < path.read_text("utf-8").count("# added") <= 10
