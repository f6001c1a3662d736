"""One run of a study: finds its folder, trains it if need be, and keeps its outcome."""

import contextlib
import functools
import gc
import math
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from reglab import data
from reglab.base.digest import json_sha256
from reglab.base.errors import Diverged
from reglab.base.scores import Row
from reglab.config.settings import Config
from reglab.run import folders, hosts
from reglab.run.resuming import outcome_settings
from reglab.study.plan import Entry

Train = Callable[[Config, data.Dataset], dict[str, Any]]
AFTER_PRUNING = re.compile(r"validation_|test_|train_|pruned_|.*/")  # the scores and audits
# The settings whose values a compiled step takes as arrays, or does not take at all.
NOT_COMPILED = re.compile(
    r"optimizer\.(lr|weight_decay|warmup_steps|horizon|final_fraction|clip_norm)|steps|lasso"
    r"|model\.\d+\.weight(s\..*)?"
)
MAX_PROGRAMS = 3  # alive at once; each holds tens of MiB, and some of Linux's 65,530 memory maps


class Trial(NamedTuple):
    """The outcome of a run. `folder` is inside the study's, and a diverged run has no scores."""

    folder: str
    seconds: float
    metrics: Row

    @property
    def diverged(self) -> bool:
        return bool(self.metrics["diverged"])


class Trials:
    """The runs in a study's folder, each named after its settings and data.

    So a changed study reuses the runs that still apply, and never mixes in those that do not.
    """

    def __init__(self, folder: Path, train: Train) -> None:
        self.folder, self.train = folder, train
        self.dataset = functools.lru_cache(maxsize=1)(data.load)
        self._data_sha256 = functools.cache(lambda *source: self.dataset(*source).sha256)
        self._programs: set[str] = set()

    def get(self, entry: Entry, setting: int, seed: int) -> Trial | None:
        """Nothing, while another worker is making it."""
        config = entry.configs[setting]
        identity = json_sha256([outcome_settings(config), self._data_sha256(config.data, seed)])
        name = f"runs/{entry.source}/{identity[:12]}-seed{seed}"
        config = config.model_copy(update={"seed": seed, "workdir": self.folder / name})
        try:
            record = self._read(name) or self._make(name, config)
        except folders.Busy:
            return None
        metrics = record["metrics"]
        return Trial(
            name, record["seconds"], metrics if entry.arm == entry.source else _unpruned(metrics)
        )

    def _read(self, name: str) -> dict[str, Any]:
        record = folders.read_json(self.folder / name / "trial.json")
        is_sound = record.pop("sha256", "") == json_sha256([name, record])
        return record if all(hosts.gather(is_sound)) else {}

    def _make(self, name: str, config: Config) -> dict[str, Any]:
        with folders.hold(config.workdir):
            if not (record := self._read(name)):  # its last holder may just have finished
                self._make_room(config)
                record = self._run(config, self.dataset(config.data, config.seed))
                sealed = record | {"sha256": json_sha256([name, record])}
                folders.write(config.workdir / "trial.json", sealed)
        return record

    def _make_room(self, config: Config) -> None:
        """JAX keeps whatever it has compiled, until it is told not to."""
        if len(self._programs | {program(config)}) > MAX_PROGRAMS:
            self._programs.clear()
            jax.clear_caches()
            gc.collect()
        self._programs.add(program(config))

    def _run(self, config: Config, dataset: data.Dataset) -> dict[str, Any]:
        began, summary = time.perf_counter(), {}
        with contextlib.redirect_stdout(None), contextlib.suppress(Diverged):
            summary = self.train(config, dataset)
        metrics = {
            name: value
            for name, value in summary.items()
            if isinstance(value, int | float) and math.isfinite(value)
        }
        # The last update can overflow the outputs and leave every parameter finite.
        metrics = {"diverged": 0} | metrics if "test_loss" in metrics else {"diverged": 1}
        return {"seconds": time.perf_counter() - began, "metrics": metrics}


def program(config: Config) -> str:
    """The same for configs that share their compilations."""
    settings = outcome_settings(config).items()
    return json_sha256({k: v is None if NOT_COMPILED.fullmatch(k) else v for k, v in settings})


def _unpruned(metrics: Row) -> Row:
    """What was measured before pruning. The spike tests come only after it."""
    return {
        name.removeprefix("unpruned_"): value
        for name, value in metrics.items()
        if name.startswith("unpruned_") or not AFTER_PRUNING.match(name)
    }
