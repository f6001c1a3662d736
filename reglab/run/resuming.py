"""Decides whether a command continues the run that a folder already holds."""

from typing import Any

from reglab.base import code
from reglab.base.errors import UsageError
from reglab.config import layers
from reglab.config.settings import Config
from reglab.evaluation import closing
from reglab.run import copies, migration

# These change no parameter. The data is compared by its contents, so it may move.
FREE_KEYS = {
    "workdir", "log_every", "eval_every", "checkpoint_every", "steps_per_call",
    "data.name", "data.path", "data.test_path", "data.tfds_dir", "data.encoding", "data.stream",
}  # fmt: skip
PLAN_KEYS = {"steps", "optimizer.horizon"}  # these change only the steps that remain


def inherit(stored: Config, config: Config, began: int) -> Config:
    """`config`, with the `stored` run's horizon unless it has its own.

    A run that `began` in format 2 also keeps the defaults that it was trained with.
    """
    changes = migration.old_defaults(stored, config) if began == 2 else {}
    if "horizon" not in config.optimizer.model_fields_set:
        changes["optimizer.horizon"] = stored.optimizer.horizon
    return _changed(config, changes)


def with_code_of(stored: Config, config: Config) -> Config:
    """`config`, naming the run's own copy of each file."""
    copied, own = stored.sources(), config.sources()
    is_same = (key for key in own if code.name_of(copied.get(key, "")) == code.name_of(own[key]))
    return _changed(config, {key: copied[key] for key in is_same})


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


def _changed(config: Config, changes: dict[str, Any]) -> Config:
    """The other sections still know which of their keys the user set."""
    whole = Config(**layers.assign(config.model_dump(mode="json"), changes))
    sections = {key.split(".")[0] for key in changes}
    return config.model_copy(update={key: getattr(whole, key) for key in sections})


def _comparable(config: Config) -> dict[str, Any]:
    """A user's file may move, so only the name that is taken from it counts."""
    return config.dotted() | {key: code.name_of(source) for key, source in config.sources().items()}
