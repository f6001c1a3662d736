"""The end of a run: its last evaluation, and what summary.json holds."""

import importlib.metadata
import platform
from typing import Any

import jax

from reglab import pruning
from reglab.digest import sha256
from reglab.evaluation import Evaluator
from reglab.metrics import Row
from reglab.model import Variables
from reglab.resuming import closing_settings
from reglab.workdir import Workdir

PACKAGES = ("reglab", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def conclude(workdir: Workdir, evaluator: Evaluator, trained: Variables) -> dict[str, Any]:
    """Prunes if asked, scores the result, and writes and returns the summary."""
    config, dataset, variables = workdir.config, workdir.data, trained
    pruned: dict[str, Any] = {}
    if pruning.prunable(evaluator.model):
        pruned = {f"unpruned_{name}": v for name, v in _scores(evaluator, trained).items()}
        model, variables, records = pruning.prune(
            evaluator.model, trained, dataset, evaluator.examples
        )
        evaluator = Evaluator(config, dataset, evaluator.examples, model)
        pruned["pruned_parameters"] = _count(variables.params)
        pruned["formulas"] = {name: record["formulas"] for name, record in records.items()}
        workdir.write_json("pruned.json", records)
    summary = {
        "step": config.steps,
        **_scores(evaluator, variables),
        **evaluator.spike_tests(variables),
        **pruned,
        "closing_settings": closing_settings(config),
        "step_ms": workdir.tally.step_ms(),
        "parameters": _count(trained.params),
        "params_sha256": sha256(trained.params),
        "versions": _versions(),
        "devices": [device.device_kind for device in jax.devices()],
    }
    workdir.write_json("summary.json", summary)
    return summary


def _scores(evaluator: Evaluator, variables: Variables) -> Row:
    return evaluator.evaluate(variables, "validation") | evaluator.evaluate(variables, "test")


def _count(params: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))


def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        package: distribution.version
        for package in PACKAGES
        for distribution in importlib.metadata.distributions(name=package)
    }
