"""The end of a run: its last evaluation, and what summary.json holds."""

import functools
import importlib.metadata
import platform
from typing import Any

import jax
import numpy as np

from reglab.base.digest import sha256
from reglab.base.scores import Row
from reglab.evaluation import pruning
from reglab.evaluation.scores import Evaluator
from reglab.models.blocks import prunable
from reglab.models.model import Variables
from reglab.run.resuming import closing_settings
from reglab.run.workdir import Workdir

PACKAGES = ("reglab", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def conclude(
    workdir: Workdir, evaluator: Evaluator, trained: Variables, known: Row
) -> dict[str, Any]:
    """Prunes if asked, scores the result, and writes and returns the summary.

    `known` holds the figures that the caller has already, such as the last validation scores.
    """
    config, variables = workdir.config, trained
    scores = {name: value for name, value in known.items() if name.startswith("validation_")}
    scores = (scores or evaluator.evaluate(trained, "validation")) | evaluator.closing(trained)
    pruned: dict[str, Any] = {}
    if blocks := prunable(config.model):
        pruned = {f"unpruned_{name}": value for name, value in scores.items()}
        variables, records = pruning.prune(
            evaluator.model, trained, workdir.data, evaluator.examples
        )
        scores = evaluator.evaluate(variables, "validation") | evaluator.closing(variables)
        pruned["pruned_parameters"] = sum(
            int(np.count_nonzero(leaf)) if index in blocks else leaf.size
            for index, params in enumerate(jax.device_get(variables.params))
            for leaf in jax.tree.leaves(params)
        )
        pruned["formulas"] = {name: record["formulas"] for name, record in records.items()}
        workdir.write_json("pruned.json", records)
    summary = known | {
        "step": config.steps,
        **scores,
        **evaluator.spike_tests(variables),
        **pruned,
        **workdir.tally.summary(),
        "closing_settings": closing_settings(config),
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(trained.params)),
        "params_sha256": sha256(trained.params),
        "versions": versions(),
        "devices": [device.device_kind for device in jax.devices()],
    }
    workdir.write_json("summary.json", summary)
    return summary


@functools.cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        package: distribution.version
        for package in PACKAGES
        for distribution in importlib.metadata.distributions(name=package)
    }
