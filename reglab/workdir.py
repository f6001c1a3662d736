"""A run's folder: claims it, checks that a run in it may be resumed, and writes its files."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from reglab import configfile
from reglab.checkpoints import Checkpoints
from reglab.config import Config
from reglab.data import Dataset
from reglab.errors import UsageError
from reglab.metrics import Tally

HEADER = "# Every setting of this run, as reglab resolved it.\n"
OUTPUTS = (
    "config.yaml",
    "metrics.jsonl",
    "summary.json",
    "pruned.json",
    "checkpoints",
    "tensorboard",
)
# These change no parameter. The data is compared by its contents, so it may move.
FREE_KEYS = {
    "workdir", "steps", "log_every", "eval_every", "checkpoint_every", "steps_per_call",
    "data.name", "data.path", "data.tfds_dir",
}  # fmt: skip


@dataclasses.dataclass
class Workdir:
    """An open run folder.

    Attributes:
        config: the settings, with the horizon that the run started with.
        step: the step of the newest checkpoint, or 0.
        tally: the metrics gathered but not yet logged at that step.
    """

    config: Config
    data: Dataset
    checkpoints: Checkpoints
    step: int
    tally: Tally

    def restore(self, state: Any) -> Any:
        """The newest checkpoint's state, or `state` itself in a new run."""
        return (
            self.checkpoints.restore(self.step, {"state": state})["state"] if self.step else state
        )

    def save(self, step: int, state: Any) -> None:
        record = {
            "config": self.config.model_dump(mode="json"),
            "data_sha256": self.data.sha256,
            "task": self.data.task.describe(),
            "tally": dataclasses.asdict(self.tally),
        }
        self.checkpoints.save(step, {"state": state, "scaling": self.data.scaling}, record)

    def finished_summary(self) -> dict[str, Any] | None:
        path = self.config.workdir / "summary.json"
        summary = json.loads(path.read_bytes()) if path.exists() else {}
        return summary if self.step == self.config.steps == summary.get("step") else None

    def write_config(self) -> None:
        _write(self.config.workdir / "config.yaml", HEADER + configfile.dump(self.config))

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        _write(self.config.workdir / name, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


@contextlib.contextmanager
def open_workdir(config: Config, data: Dataset) -> Iterator[Workdir]:
    """Locks `config.workdir` for this process, and finds where its run stands."""
    with contextlib.ExitStack() as stack:
        stack.callback(_claim(config).release)
        checkpoints = Checkpoints(config.workdir / "checkpoints")
        stack.callback(checkpoints.close)
        if (step := checkpoints.latest_step()) is None:
            yield Workdir(config.with_horizon(config.steps), data, checkpoints, 0, Tally())
            return
        record = checkpoints.record(step)
        stored = Config.model_validate(record["config"])
        config = config.with_horizon(stored.optimizer.horizon or stored.steps)
        differences = _differences(stored, config)
        if record["data_sha256"] != data.sha256:
            differences.append("the data has changed")
        if step > config.steps:
            differences.append(f"steps is {config.steps}, but the run is already at step {step}")
        if differences:
            opening = f"{config.workdir} holds another run; add workdir=NEW to start a new one:"
            raise UsageError("\n  ".join([opening, *differences]))
        yield Workdir(config, data, checkpoints, step, Tally(**record["tally"]))


def _claim(config: Config) -> filelock.BaseFileLock:
    folder, marker = config.workdir, config.workdir / "config.yaml"
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        is_run = marker.is_file() and marker.read_bytes().startswith(HEADER.encode())
        if not is_run and (taken := [name for name in OUTPUTS if (folder / name).exists()]):
            raise UsageError(f"workdir {folder} has a {taken[0]} that reglab did not write")
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
        if not is_run:
            _write(marker, HEADER)
    except filelock.Timeout as error:
        raise UsageError(f"workdir {folder} is in use by another run") from error
    except OSError as error:
        raise UsageError(f"cannot write to workdir {folder}: {error}") from error
    return lock


def _differences(stored: Config, config: Config) -> list[str]:
    old, new = (dict(_flatten(c.model_dump(mode="json"))) for c in (stored, config))
    return [
        f"{key} was {old.get(key)!r}, and is now {new.get(key)!r}"
        for key in old | new
        if key not in FREE_KEYS and old.get(key) != new.get(key)
    ]


def _flatten(node: Any, *path: object) -> Iterator[tuple[str, Any]]:
    if not isinstance(node, dict | list):
        yield ".".join(map(str, path)), node
        return
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield from _flatten(child, *path, key)


def _write(path: Path, text: str) -> None:
    """Replaces the file in one step, so that a killed run leaves the old or the new one whole."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(text.encode())
    partial.replace(path)
