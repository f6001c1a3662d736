"""The control that fits a lone polynomial block with scikit-learn's Lasso, and no optimizer."""

import warnings
from typing import Any

import jax
import numpy as np

import bhreg
from reglab.base import compiling, devices
from reglab.data.source import check_size
from reglab.evaluation.scores import Evaluator
from reglab.models.model import Model
from reglab.run.summary import conclude
from reglab.run.workdir import Workdir

SWEEPS = 10_000  # of coordinate descent, at most


def fit(workdir: Workdir, model: Model) -> dict[str, Any]:
    """Minimises MSE/2 + `lasso`·Σ|c| on the layer's own monomials, and returns the summary."""
    from sklearn import exceptions, linear_model  # slow to import, and most runs do without

    config, dataset = workdir.config, workdir.data
    layer: Any = model.layers[0]
    x, y = dataset.examples.take(dataset.splits["train"])
    check_size("the design matrix of lasso", 8 * len(x) * len(layer.basis))
    design = bhreg.monomials(bhreg.normalize(x) if layer.normalize else x, layer.basis)
    design = np.asarray(bhreg.output_scale(layer.basis) * design, np.float64)
    solver = linear_model.Lasso(config.lasso, fit_intercept=False, max_iter=SWEEPS)
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        coeffs = solver.fit(design, y).coef_.reshape(y.shape[1], -1).T.astype(np.float32)

    variables = _init(model, jax.random.key(0)).with_params(0, {"coeffs": coeffs})
    variables, examples = jax.device_put((variables, dataset.examples), devices.sharding())
    if workdir.step < config.steps:
        workdir.save(config.steps, {"variables": variables})
    converged = {"lasso_converged": float(np.max(solver.n_iter_) < SWEEPS)}
    return conclude(workdir, Evaluator(config, dataset, examples, model), variables, converged)


_init = jax.jit(Model.init, compiler_options=compiling.QUICKLY)
