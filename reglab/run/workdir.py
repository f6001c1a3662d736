"""A run's folder: finds where its run stands, and writes its files."""

import contextlib
import dataclasses
import logging
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reglab.base.errors import UsageError
from reglab.config import configfile
from reglab.config.settings import Config
from reglab.data import Dataset
from reglab.run import checkpoints, folders, hosts
from reglab.run.checkpoints import Checkpoint
from reglab.run.metrics import Tally
from reglab.run.resuming import closing_settings, continue_run

HEADER = "# Every setting of this run, as reglab resolved it.\n"
OUTPUTS = (
    "config.yaml",
    "metrics.jsonl",
    "summary.json",
    "pruned.json",
    "checkpoints",
    "tensorboard",
)


class Workdir:
    """An open run folder.

    Attributes:
        config: the settings, with the horizon that the run started with.
        data: what the run trains on.
        step: the step of the newest checkpoint, or 0.
        tally: the metrics gathered but not yet logged.
    """

    def __init__(self, config: Config, data: Dataset, saved: Checkpoint | None) -> None:
        self.config, self.data, self._saved = config, data, saved
        self.step = saved.step if saved else 0
        self.tally = Tally(**saved.record["tally"]) if saved else Tally()

    def restore(self, state: Any) -> Any:
        """The newest checkpoint's state, or `state` itself in a new run. Call it once."""
        saved, self._saved = self._saved, None
        return saved.restore("state", state) if saved else state

    def save(self, step: int, state: Any) -> None:
        record = {
            "config": self.config.model_dump(mode="json"),
            "data_sha256": self.data.sha256,
            "input_shape": self.data.input_shape,
            "task": self.data.task.describe(),
            "tally": dataclasses.asdict(self.tally),
        }
        trees = {"state": state, "scaling": self.data.scaling}
        checkpoints.save(self.config.workdir / "checkpoints", step, trees, record)

    def finished_summary(self) -> dict[str, Any] | None:
        summary = folders.read_json(self.config.workdir / "summary.json")
        is_finished = self.step == self.config.steps == summary.get("step")
        is_finished &= summary.get("closing_settings") == closing_settings(self.config)
        return summary if all(hosts.gather(is_finished)) else None

    def write_config(self) -> None:
        settings = configfile.dump(self.config.model_dump(mode="json"))
        folders.write(self.config.workdir / "config.yaml", HEADER + settings)

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        folders.write_json(self.config.workdir / name, content)


@contextlib.contextmanager
def open_workdir(config: Config, data: Dataset) -> Iterator[Workdir]:
    """Locks `config.workdir` for this run. Every process must enter it."""
    folder = config.workdir
    with folders.claim(folder, HEADER, OUTPUTS):
        _check_agreement(config, data)
        saved, damaged = checkpoints.newest(folder / "checkpoints")
        if saved:
            stored = Config(**saved.record["config"])
            same_data = saved.record["data_sha256"] == data.sha256
            config = continue_run(stored, saved.step, config, same_data=same_data)
        elif damaged:
            stored = configfile.load(folder / "config.yaml")
            config = continue_run(stored, 0, config, same_data=True)
        elif (folder / "summary.json").exists():
            raise UsageError(f"{folder} holds a finished run without checkpoints; add workdir=NEW")
        hosts.gather(0)  # all have read the checkpoints before any moves
        if damaged:
            hosts.on_first(lambda: _set_aside(folder, damaged))
        yield Workdir(config.with_horizon(config.steps), data, saved)


def _check_agreement(config: Config, data: Dataset) -> None:
    """Processes with different folders would hang at the next resume."""
    if not all(hosts.gather((config.workdir / "config.yaml").exists())):
        raise UsageError(f"workdir {config.workdir} must be on a disk that every host shares")
    settings = config.model_dump_json(exclude={"workdir": True, "data": {"path"}})
    if not hosts.all_equal(settings + data.sha256):
        raise UsageError("the processes were given different settings or data")


def _set_aside(folder: Path, damaged: list[Path]) -> None:
    """Moves damaged checkpoints away, with the summary and a copy of the rows that they led to."""
    target = Path(tempfile.mkdtemp(prefix="damaged-", dir=folder))
    for path in folder.glob("metrics.jsonl"):
        shutil.copy(path, target)
    for path in [*folder.glob("summary.json"), *damaged]:
        path.rename(target / path.name)
    logging.getLogger(__name__).warning("warning: the damaged checkpoints are now in %s", target)
