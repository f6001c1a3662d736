"""What summary.json holds."""

import importlib.metadata
import platform
from typing import Any

import jax

from reglab.digest import sha256

PACKAGES = ("reglab", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def summarize(step: int, scores: dict[str, float], params: Any, step_ms: float) -> dict[str, Any]:
    installed = {
        package: distribution.version
        for package in PACKAGES
        for distribution in importlib.metadata.distributions(name=package)
    }
    return {
        "step": step,
        **scores,
        "step_ms": step_ms,
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(params)),
        "params_sha256": sha256(params),
        "versions": {"python": platform.python_version(), **installed},
        "devices": [device.device_kind for device in jax.devices()],
    }
