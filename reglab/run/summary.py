"""The end of a run: its last evaluation, and what summary.json holds."""

import functools
import importlib.metadata
import platform
from typing import Any

import jax

from reglab.base import devices
from reglab.base.digest import sha256
from reglab.base.scores import Row
from reglab.evaluation import closing
from reglab.models.sites import Variables
from reglab.run import edits, folders
from reglab.run.workdir import Workdir

PACKAGES = ("reglab", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def conclude(workdir: Workdir, last: Variables, validation: Row, figures: Row) -> dict[str, Any]:
    """Takes the steps that follow training, and writes and returns the summary.

    Args:
        workdir: the run.
        last: the variables after its last step.
        validation: their scores, if the caller has them already.
        figures: whatever else the summary is to hold.
    """
    config, variables = workdir.config, last
    if best := workdir.best:
        variables, validation = jax.device_put(best.variables, devices.sharding()), best.scores
        figures = figures | {"best_step": best.step}
    scores, files = closing.close(config.closing_steps(), workdir.evaluator, variables, validation)
    summary = {
        "step": config.steps,
        **figures,
        **scores,
        **workdir.tally.summary(),
        "closing_settings": config.closing_settings(),
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(variables["params"])),
        "params_sha256": sha256(variables["params"]),
        "versions": versions(),
        "devices": [device.device_kind for device in jax.devices()],
    }
    edits.write(config.workdir, files, variables)
    folders.write(config.workdir / "summary.json", summary)
    return summary


@functools.cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        package: distribution.version
        for package in PACKAGES
        for distribution in importlib.metadata.distributions(name=package)
    }
