"""Expands a study into the config of every run, and checks them all before any trains."""

import dataclasses
import json
import math
from collections.abc import Iterator

from reglab.base.errors import UsageError, suggest
from reglab.base.text import warning_once
from reglab.config import configfile
from reglab.config.hosts import HostsConfig
from reglab.config.layers import assign, check_data, dotted
from reglab.config.settings import Config
from reglab.evaluation.pruning import limits
from reglab.study.config import Changes, Comparison, StudyConfig

MAX_RUNS = 100_000


@dataclasses.dataclass(frozen=True)
class Entry:
    """An arm at one point of the sweep: one row of the report.

    Attributes:
        arm: its name.
        point: the point's name, or "" without a sweep.
        source: the arm whose runs it reads. That is another arm if it shows those unpruned.
        settings: its grid.
        configs: the config of each setting, but for the seed and the folder.
    """

    arm: str
    point: str
    source: str
    settings: list[Changes]
    configs: list[Config]

    @property
    def name(self) -> str:
        return at_point(self.arm, self.point)


@dataclasses.dataclass(frozen=True)
class Plan:
    tree: configfile.Tree
    study: StudyConfig
    base: Config
    seeds: tuple[int, ...]
    entries: dict[str, Entry]

    @property
    def hosts(self) -> HostsConfig | None:
        return self.base.hosts

    @property
    def tuning_seeds(self) -> tuple[int, ...]:
        return self.seeds[: self.study.tuning_seeds]

    @property
    def points(self) -> list[str]:
        return list(self.study.sweep) or [""]

    def comparisons(self) -> Iterator[Comparison]:
        for criterion in self.study.criteria:
            yield from criterion.all + criterion.any


def at_point(name: str, point: str) -> str:
    """`name@point`, unless the name has a point already or there is no sweep."""
    return f"{name}@{point}" if point and "@" not in name else name


@warning_once()
def load(tree: configfile.Tree) -> Plan:
    own = {key: tree[key] for key in StudyConfig.model_fields if key in tree}
    study = configfile.validate(StudyConfig, own)
    run_keys = {key: value for key, value in tree.items() if key not in own}
    base, seeds = configfile.validate(Config, run_keys), study.seeds
    if isinstance(seeds, int):
        seeds = tuple((base.seed + offset) % 2**32 for offset in range(seeds))
    _check_grids(study, len(seeds))
    entries = {entry.name: entry for entry in _entries(study, run_keys)}
    arms = {name: arm or {} for name, arm in tree["arms"].items()}  # null, if saved, is taken out
    plan = Plan(tree | {"arms": arms}, study, base, seeds, entries)
    for comparison in plan.comparisons():
        for name in (comparison.arm, comparison.against):
            if isinstance(name, str) and at_point(name, plan.points[0]) not in entries:
                raise UsageError(f"criteria: there is no arm {name!r}; {suggest(name, entries)}")
        if isinstance(number := comparison.against, float) and f"{number:g}" in study.arms:
            raise UsageError(
                f"criteria: {number:g} could be a number or an arm; write '{number:g}' in quotes "
                "for the arm, or rename the arm"
            )
    return plan


def describe(setting: Changes) -> str:
    """A setting as overrides would give it."""
    return " ".join(f"{key}={json.dumps(value, default=str)}" for key, value in setting.items())


def _check_grids(study: StudyConfig, seeds: int) -> None:
    sizes = {name: math.prod(map(len, arm.grid.values())) for name, arm in study.arms.items()}
    if len(set(sizes.values()) - {1}) > 1:
        listing = ", ".join(f"{name} has {size}" for name, size in sizes.items() if size > 1)
        raise UsageError(f"every grid must have the same number of settings, but {listing}")
    if (runs := sum(sizes.values()) * seeds * max(len(study.sweep), 1)) > MAX_RUNS:
        raise UsageError(f"the study has up to {runs:,} runs, past the limit of {MAX_RUNS:,}")


def _entries(study: StudyConfig, tree: configfile.Tree) -> Iterator[Entry]:
    for point, swept in (study.sweep or {"": {}}).items():
        for name, arm in study.arms.items():
            settings, source = arm.settings(), f"arm {at_point(name, point)}"
            configs = [_config(tree, source, swept, arm.set, setting) for setting in settings]
            _check_distinct(source, settings, configs)
            if arm.unpruned:
                if not all(limits(config.model) for config in configs):
                    raise UsageError(f"{source} has an unpruned name, but no block with prune")
                yield Entry(arm.unpruned, point, name, settings, configs)
            yield Entry(name, point, name, settings, configs)


def _check_distinct(source: str, settings: list[Changes], configs: list[Config]) -> None:
    seen = set()
    for setting, config in zip(settings, configs, strict=True):
        if (identity := config.model_dump_json()) in seen:
            raise UsageError(
                f"the grid of {source} has {describe(setting):.300} twice; list each value once, "
                "and write decimals with a point, as in [0.1, 0.5]"
            )
        seen.add(identity)


def _config(tree: configfile.Tree, source: str, *layers: Changes) -> Config:
    for changes in layers:
        if shared := {key.split(".")[0] for key in changes} & {"seed", "workdir", "hosts"}:
            raise UsageError(f"{source} sets {shared.pop()}, which belongs to the whole study")
        try:
            check_data(tree := assign(tree, dict(dotted(changes))), changes)
        except UsageError as error:
            raise UsageError(f"in {source}: {error}") from error
    return configfile.validate(Config, tree, source)
