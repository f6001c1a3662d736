"""A run whose lone polynomial block is solved for, by Lasso or the finder, with no optimizer."""

from typing import Any, NamedTuple

import jax
import numpy as np

from reglab.base import compiling, devices
from reglab.data.source import check_size
from reglab.models.model import Model, with_block
from reglab.models.sites import Variables
from reglab.run import folders, formula, lasso
from reglab.run.summary import conclude
from reglab.run.workdir import Workdir


class State(NamedTuple):
    variables: Variables


def fit(workdir: Workdir) -> dict[str, Any]:
    """Solves for the layer's coefficients, unless they are saved, and returns the summary."""
    config, model, data = workdir.config, workdir.model, workdir.data
    earlier = folders.read_json(config.workdir / "summary.json")
    figures = {name: earlier[name] for name in earlier.keys() & {"lasso_converged"}}
    check_size("the training split", 8 * len(data.splits["train"]) * data.example_numbers)
    x, y = data.take(rows := data.splits["train"][np.arange(len(data.splits["train"]))])
    variables = _init(model, jax.random.key(0), x.astype(np.float32))
    if is_new := workdir.step < config.steps:
        layer = model.bind(variables, 0)
        if config.lasso:
            coeffs, converged = lasso.solve(lasso.design(layer, x), y.astype(float), config.lasso)
            figures["lasso_converged"] = float(converged)
        else:
            coeffs = formula.solve(config.workdir, data, rows, layer.basis)
        params = {"coeffs": coeffs.astype(np.float32)}
        variables = with_block(variables, model.stages[0].name, {"params": params})
    state = workdir.begin(State(variables))
    if is_new:
        workdir.save(config.steps, state := State(jax.device_put(variables, devices.sharding())))
    figures |= formula.figures(config.workdir) if config.find else {}
    return conclude(workdir, state.variables, {}, figures)


_init = jax.jit(Model.init, compiler_options=compiling.QUICKLY)
