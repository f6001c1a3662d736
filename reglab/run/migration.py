"""Reads a checkpoint of format 2 as one of format 3. Its files stay as they are."""

import re
from typing import Any

import numpy as np

from reglab.base.errors import UsageError
from reglab.config.settings import Config

Arrays = dict[str, np.ndarray]
OLD_DEFAULTS: dict[str, dict[str, Any]] = {
    "frames": {"clip": None, "weight": 0.1},
    "polynomial": {"normalize": True},
}


def upgrade(arrays: Arrays, record: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    """The record keeps its `format`."""
    if record["format"] == 3:
        return arrays, record
    if record["format"] != 2:
        raise UsageError(f"checkpoint format {record['format']} was never released")
    config = record["config"]
    # Spelled out as format 2 resolved them, since `auto` has changed its meaning.
    data = config["data"] | {
        "task": "classification" if "labels" in record["task"] else "regression",
        "sample": "all",  # as it read every source whole
    }
    mean, std = arrays["scaling:mean"], arrays["scaling:std"]
    is_pooled = len(mean) > 1 and mean[0] and np.ptp(mean) == np.ptp(std) == 0
    if data["standardize"] == "auto" and is_pooled:
        data["standardize"] = "global"
    optimizer = config["optimizer"]
    if optimizer["horizon"] == config["steps"]:  # where the user had set none
        optimizer = optimizer | {"horizon": None}
    if "mse" in (sums := record["tally"]["sums"]):  # now in units of the largest target's spread
        sums["mse"] /= max(record["task"]["std"]) ** 2
    config = config | {"data": data, "optimizer": optimizer}
    return _rename(arrays), record | {"config": config, "best": None, "code": {}, "began": 2}


def old_defaults(stored: Config, config: Config) -> dict[str, Any]:
    """The stored run's value for each key that `config` leaves to a default that has changed."""
    old, new = stored.dotted(), config.dotted()
    keys = [f"data.{name}" for name in ("task", "standardize", "validation", "sample")]
    changes = {key: old[key] for key in keys if new[key] == "auto"}
    for index, block in enumerate(config.model):
        for name, default in OLD_DEFAULTS.get(block.type, {}).items():
            key = f"model.{index}.{name}"
            if name not in block.model_fields_set and old.get(key, ...) == default:
                changes[key] = default
    return changes


def _rename(arrays: Arrays) -> Arrays:
    """A block was known by its position in three lists, and is now a submodule `model.N`."""
    prefix = "state:variables:params:"
    params = [key.removeprefix(prefix) for key in arrays if key.startswith(prefix)]
    places = rf"^(state:variables:\w+:)(?=\d)|^(state:optimizer:.*:)(?=(?:{'|'.join(params)})$)"
    return {
        re.sub(places, r"\1\2model.", key).replace("variables:penalty_states", "penalties"): array
        for key, array in arrays.items()
    }
