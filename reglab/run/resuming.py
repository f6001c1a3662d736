"""Decides whether a command continues the run that a folder already holds."""

import re
from collections.abc import Iterator
from typing import Any

from reglab.base.errors import UsageError
from reglab.config.settings import Config

# These change no parameter. The data is compared by its contents, so it may move.
FREE_KEYS = {
    "workdir", "steps", "log_every", "eval_every", "checkpoint_every", "steps_per_call",
    "data.name", "data.path", "data.tfds_dir",
}  # fmt: skip
AFTER_TRAINING = re.compile(r"spikes.*|model\.\d+\.prune")


def continue_run(stored: Config, step: int, config: Config, *, same_data: bool) -> Config:
    """`config` with the horizon of the `stored` run, which has reached `step`, if they agree."""
    config = config.with_horizon(stored.optimizer.horizon or stored.steps)
    old, new = (dict(_flatten(c.model_dump(mode="json"))) for c in (stored, config))
    differences = [
        f"{key} was {old.get(key)!r}, and is now {new.get(key)!r}"
        for key in old | new
        if key not in FREE_KEYS
        and not AFTER_TRAINING.fullmatch(key)
        and old.get(key) != new.get(key)
    ]
    if not same_data:
        differences.append("the data has changed")
    if step > config.steps:
        differences.append(f"steps is {config.steps}, but the run is already at step {step}")
    if differences:
        opening = f"{config.workdir} holds another run; add workdir=NEW to start a new one:"
        raise UsageError("\n  ".join([opening, *differences]))
    return config


def closing_settings(config: Config) -> dict[str, Any]:
    """The settings that act after the last step. Changing one makes the summary again."""
    settings = _flatten(config.model_dump(mode="json"))
    return {key: v for key, v in settings if AFTER_TRAINING.fullmatch(key) and v is not None}


def outcome_settings(config: Config) -> dict[str, Any]:
    """The settings that decide a run's scores, given its seed and its data."""
    settings = _flatten(config.model_dump(mode="json"))
    return {key: v for key, v in settings if key not in FREE_KEYS - {"steps"} | {"seed"}}


def _flatten(node: Any, *path: object) -> Iterator[tuple[str, Any]]:
    if not isinstance(node, dict | list):
        yield ".".join(map(str, path)), node
        return
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield from _flatten(child, *path, key)
