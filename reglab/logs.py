"""Writes rows of metrics to metrics.jsonl and to TensorBoard."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from reglab import hosts
from reglab.metrics import Row


@contextlib.contextmanager
def open_logs(folder: Path, step: int) -> Iterator[Callable[[int, Row], None]]:
    """Continues the logs from `step`, dropping any later rows. Only the first process writes."""
    if not hosts.is_first():
        yield lambda step, row: None
        return
    (folder / "tensorboard").mkdir(exist_ok=True)
    # Not SummaryWriter, whose background thread would hide a full disk.
    events = EventsWriter(str(folder / "tensorboard/events"), f".{time.time_ns()}")
    with contextlib.closing(events), (folder / "metrics.jsonl").open("a+b") as lines:
        _truncate(lines, step)
        restart = {"session_log": {"status": SessionLog.START}}  # hides the later events
        events.write_event(Event(wall_time=time.time(), step=step + 1, **restart))

        def write(step: int, row: Row) -> None:
            lines.write(json.dumps({"step": step} | row).encode() + b"\n")
            lines.flush()
            os.fsync(lines.fileno())  # a checkpoint must never be ahead of the rows
            values = [{"tag": name, "simple_value": value} for name, value in row.items()]
            events.write_event(Event(wall_time=time.time(), step=step, summary={"value": values}))
            events.flush()

        yield write


def _truncate(lines: IO[bytes], step: int) -> None:
    lines.seek(0)
    kept = 0
    with contextlib.suppress(ValueError):  # a row that was cut short
        for line in lines:
            if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                break
            kept += len(line)
    lines.truncate(kept)
