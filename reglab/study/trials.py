"""One run of a study: finds its folder, trains it if need be, and keeps its outcome."""

import contextlib
import functools
import hashlib
import json
import math
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from reglab import data
from reglab.base.errors import Diverged
from reglab.base.scores import Row
from reglab.config.settings import Config
from reglab.run import folders, hosts
from reglab.run.resuming import outcome_settings
from reglab.study.plan import Entry

Train = Callable[[Config, data.Dataset], dict[str, Any]]
AFTER_PRUNING = re.compile(r"validation_|test_|train_|pruned_|.*/")  # the scores and audits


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

    def get(self, entry: Entry, setting: int, seed: int) -> Trial:
        config = entry.configs[setting]
        dataset = self.dataset(config.data, seed)
        identity = json.dumps([outcome_settings(config), dataset.sha256], sort_keys=True)
        name = (
            f"runs/{entry.source}/{hashlib.sha256(identity.encode()).hexdigest()[:12]}-seed{seed}"
        )
        record = folders.read_json(path := self.folder / name / "trial.json")
        if not all(hosts.gather(bool(record))):
            config = config.model_copy(update={"seed": seed, "workdir": path.parent})
            folders.write_json(path, record := self._run(config, dataset))
        metrics = record["metrics"]
        return Trial(
            name, record["seconds"], metrics if entry.arm == entry.source else _unpruned(metrics)
        )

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


def _unpruned(metrics: Row) -> Row:
    """What was measured before pruning. The spike tests come only after it."""
    return {
        name.removeprefix("unpruned_"): value
        for name, value in metrics.items()
        if name.startswith("unpruned_") or not AFTER_PRUNING.match(name)
    }
