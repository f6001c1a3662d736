"""A run's folder: finds where its run stands, and writes its files."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from reglab import data
from reglab.base import devices
from reglab.base.errors import UsageError
from reglab.base.scores import Row
from reglab.base.text import warn
from reglab.config import configfile
from reglab.config.configfile import RUN_HEADER
from reglab.config.settings import Config
from reglab.evaluation import closing
from reglab.evaluation.scores import Evaluator
from reglab.models.sites import Variables
from reglab.run import best, checkpoints, copies, edits, folders, formula, hosts, resuming, starting
from reglab.run.best import Best
from reglab.run.checkpoints import Checkpoint
from reglab.run.metrics import Tally

OUTPUTS = ("config.yaml", "metrics.jsonl", "summary.json", "checkpoints", "tensorboard", "code")


class Workdir:
    """A run: its settings, data and model, and what its folder holds of it.

    Attributes:
        step: the step of the newest checkpoint, or 0.
        tally: the metrics gathered but not yet logged.
        best: the best variables so far, if the run keeps those.
    """

    def __init__(self, config: Config, dataset: data.Dataset, saved: Checkpoint | None) -> None:
        self.config, self.data, self._saved = config.resolved(dataset), dataset, saved
        self.model = self.config.build_model(dataset)
        self.step = saved.step if saved else 0
        self.tally = Tally(**saved.record["tally"]) if saved else Tally()
        self.best: Best | None = None
        self._began = saved.record["began"] if saved else checkpoints.FORMAT
        # Taken now, since the user may edit those files while the run goes on.
        self._code, self._files = copies.digests(config), copies.files(config)
        self._settings = copies.settings(self.config)

    @functools.cached_property
    def evaluator(self) -> Evaluator:
        """It holds the examples, on the devices."""
        config, task = self.config, self.data.task.for_devices(self.config.own_loss())
        examples = jax.device_put(self.data.examples._replace(task=task), devices.sharding())
        return Evaluator(self.model, self.data, examples, config.batch_size, config.seed)

    def begin(self, state: Any) -> Any:
        """The state to go on from, on the devices, given that of a new run. Call it once."""
        config, saved, self._saved = self.config, self._saved, None
        if saved:
            state = saved.restore("state", state)
            if kept := saved.record["best"]:
                self.best = Best(**kept, variables=saved.restore("best", state.variables))
            if self.best and saved.record["code"] != self._code:  # as the new code scores it
                scores = self.evaluator.evaluate(self.best.variables, "validation")
                self.best = self.best._replace(scores=scores)
        elif config.init_from:
            state = state._replace(variables=starting.start_from(config.init_from, state.variables))
        state = jax.device_put(state, devices.sharding())
        if config.keep_best and not saved:
            best.check(config.keep_best, self.evaluator.evaluate(state.variables, "validation"))
        for path, content in self._files.items():
            folders.write(config.workdir / path, content)
        folders.write(config.workdir / "config.yaml", RUN_HEADER + configfile.dump(self._settings))
        return state

    def validate(self, step: int, variables: Variables) -> Row:
        """The validation scores. The variables are kept if those are the best."""
        scores = self.evaluator.evaluate(variables, "validation")
        if metric := self.config.keep_best:
            self.best = best.better(metric, self.best, Best(step, scores, variables))
        return scores

    def save(self, step: int, state: Any) -> None:
        record = {
            "config": self._settings,
            "began": self._began,
            "code": self._code,
            "data_sha256": self.data.sha256,
            "examples": len(self.data.source.x_train),
            "input_shape": self.data.input_shape,
            "task": self.data.task.describe(),
            "columns": self.data.columns and self.data.columns.describe(),
            "tally": dataclasses.asdict(self.tally),
            "best": self.best and {"step": self.best.step, "scores": self.best.scores},
        }
        kept = self.best and self.best.variables
        trees = {"state": state, "best": kept, "scaling": self.data.scaling}
        if hosts.is_first():
            checkpoints.save(self.config.workdir / "checkpoints", step, trees, record)
        hosts.gather(0)  # another process that stopped now would end the first in mid-save

    def finished_summary(self) -> dict[str, Any] | None:
        config, summary = self.config, folders.read_json(self.config.workdir / "summary.json")
        is_finished = self.step == config.steps == summary.get("step")
        is_finished &= summary.get("closing_settings") == config.closing_settings()
        try:
            if is_finished and self._saved:
                edits.read(config.workdir, self._saved, config)
        except edits.Missing:
            is_finished = False
        return summary if all(hosts.gather(is_finished)) else None


@contextlib.contextmanager
def open_workdir(config: Config, dataset: data.Dataset | None = None) -> Iterator[Workdir]:
    """Checks the run, and only then holds `config.workdir`. Every process must enter it."""
    folder, outputs = config.workdir, (*OUTPUTS, *formula.FILES, *(e.file for e in closing.EDITS))
    is_ours = folders.check_owner(folder, RUN_HEADER, outputs)
    steps = checkpoints.steps_in(folder / "checkpoints")
    saved, damaged = checkpoints.newest(folder / "checkpoints")
    stored = copies.restore(saved.record["config"], folder) if saved else None
    if damaged and not stored:
        stored = configfile.load(folder / "config.yaml")
    if stored:
        config = resuming.inherit(stored, config, saved.record["began"] if saved else 2)
    if saved and stored:
        config = _choose_code(stored, saved, config)
    workdir = Workdir(config, dataset or data.load(config.data, config.seed), saved)
    if stored:
        same_data = not saved or saved.record["data_sha256"] == workdir.data.sha256
        resuming.check(stored, workdir.step, workdir.config, same_data=same_data)
    elif (folder / "summary.json").exists():
        raise UsageError(f"{folder} holds a finished run without checkpoints; add workdir=NEW")
    del saved  # so that its arrays are freed once the devices have them
    with folders.hold(folder, ["silent"]):
        _check_agreement(workdir)
        if any(hosts.gather(steps != checkpoints.steps_in(folder / "checkpoints"))):
            raise UsageError(f"workdir {folder} was in use by another run just now; try again")
        if not is_ours:
            folders.write(folder / "config.yaml", RUN_HEADER)
        if damaged and hosts.is_first():
            _set_aside(folder, damaged)
        yield workdir


def _choose_code(stored: Config, saved: Checkpoint, config: Config) -> Config:
    """The user's files as they are now, for any steps that remain, and else the run's own."""
    is_finished = saved.step == config.steps
    for key, digest in copies.digests(config).items():
        if saved.record["code"].get(key, digest) != digest:
            outcome = (
                "the finished run keeps its own copy" if is_finished else "the run goes on with it"
            )
            warn(f"{config.sources()[key]} has changed since step {saved.step}, and {outcome}")
    return resuming.with_code_of(stored, config) if is_finished else config


def _check_agreement(workdir: Workdir) -> None:
    """Processes with different folders would part at the next resume."""
    config = workdir.config
    if jax.process_count() > 1 and not folders.is_shared(config.workdir):
        raise UsageError(f"workdir {config.workdir} must be on a disk that every host shares")
    settings = resuming.outcome_settings(config), config.seed, config.intervals
    if not hosts.all_equal([settings, workdir.data.sha256]):
        raise UsageError("the processes were given different settings, code or data")
    if not hosts.all_equal(workdir.step):
        raise UsageError(f"the processes see different checkpoints in {config.workdir}; try again")


def _set_aside(folder: Path, damaged: dict[Path, str]) -> None:
    """Moves damaged checkpoints away, with the summary and a copy of the rows that they led to."""
    target = folder / f"damaged-{time.time_ns():x}"
    # First, since a bucket has no folder to move them to until it holds a file.
    folders.write(target / "causes.json", {path.name: cause for path, cause in damaged.items()})
    for path in folder.glob("metrics.jsonl"):
        folders.write(target / path.name, path.read_bytes())
    for path in [*folder.glob("summary.json"), *damaged]:
        path.rename(target / path.name)
    for path, cause in damaged.items():
        warn(f"{path} is damaged ({cause}), and is now in {target}")
