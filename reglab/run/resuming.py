"""Decides whether a command continues the run that a folder already holds."""

from typing import Any

from reglab.base import code
from reglab.base.errors import UsageError
from reglab.config import layers
from reglab.config.settings import Config
from reglab.evaluation import closing
from reglab.run import copies
from reglab.run.migration import FORMAT_2_FRAMES_WEIGHT

# These change no parameter. The data is compared by its contents, so it may move.
FREE_KEYS = {
    "workdir", "log_every", "eval_every", "checkpoint_every", "steps_per_call",
    "data.name", "data.path", "data.tfds_dir",
}  # fmt: skip
PLAN_KEYS = {"steps", "optimizer.horizon"}  # these change only the steps that remain


def inherit(stored: Config, config: Config) -> Config:
    """`config`, with the `stored` run's value for each key that it leaves open."""
    old, new = stored.dotted(), config.dotted()
    if [block.type for block in stored.model] != [block.type for block in config.model]:
        return config  # `check` refuses it
    is_open = (key for key in old if new.get(key) == "auto" and ".options." not in key)
    changes = {key: old[key] for key in is_open}
    for index, block in enumerate(config.model):
        key, is_left_out = f"model.{index}.weight", "weight" not in block.model_fields_set
        if block.type == "frames" and is_left_out and old.get(key) == FORMAT_2_FRAMES_WEIGHT:
            changes[key] = old[key]
    if config.optimizer.horizon is None:
        changes["optimizer.horizon"] = stored.optimizer.horizon
    adopted = Config(**layers.assign(config.model_dump(mode="json"), changes))
    sections = {key.split(".")[0] for key in changes}
    return config.model_copy(update={key: getattr(adopted, key) for key in sections})


def check(stored: Config, step: int, config: Config, *, same_data: bool) -> None:
    """Refuses a `config` that is not that of the `stored` run, which has reached `step`."""
    old, new = _comparable(stored), _comparable(config)
    differences = [
        f"{key} was {old.get(key)!r}, and is now {new.get(key)!r}"
        for key in old | new
        if key not in FREE_KEYS | PLAN_KEYS
        and not closing.KEYS.fullmatch(key)
        and old.get(key) != new.get(key)
    ]
    if not same_data:
        differences.append("the data has changed")
    if step > config.steps:
        differences.append(f"steps is {config.steps}, but the run is already at step {step}")
    if differences:
        opening = f"{config.workdir} holds another run; add workdir=NEW to start a new one:"
        raise UsageError("\n  ".join([opening, *differences]))


def outcome_settings(config: Config) -> dict[str, Any]:
    """The settings that decide a run's scores, given its seed and its data."""
    ignored = FREE_KEYS - ({"eval_every"} if config.keep_best else set()) | {"seed"}
    settings = {key: value for key, value in _comparable(config).items() if key not in ignored}
    return settings | {f"{key}.sha256": digest for key, digest in copies.digests(config).items()}


def _comparable(config: Config) -> dict[str, Any]:
    """A user's file may move, so only the name that is taken from it counts."""
    return config.dotted() | {key: code.name_of(source) for key, source in config.sources().items()}
