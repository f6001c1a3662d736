"""Writes rows of metrics to metrics.jsonl and to TensorBoard."""

import contextlib
import functools
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from reglab.base.home import is_bucket
from reglab.base.scores import Row
from reglab.run import folders, hosts, lease

ROWS = "metrics.jsonl"


class Logs(NamedTuple):
    write: Callable[[int, Row], None]
    upload: Callable[[], None]  # before each save, as a checkpoint must never be ahead of the rows


@contextlib.contextmanager
def open_logs(workdir: Path, step: int) -> Iterator[Logs]:
    """Continues the logs from `step`, dropping any later rows. Only the first process writes."""
    if not hosts.is_first():
        yield Logs(lambda step, row: None, lambda: None)
        return

    def write(step: int, row: Row) -> None:
        if folder == workdir:
            lease.confirm()
        lines.write(json.dumps({"step": step} | row).encode() + b"\n")
        lines.flush()
        os.fsync(lines.fileno())
        events()(step, row)

    def upload() -> None:
        for path in folder.rglob("*.*") if folder != workdir else ():
            folders.write(workdir / path.relative_to(folder).as_posix(), path.read_bytes())

    lease.confirm()
    with contextlib.ExitStack() as stack:
        folder = workdir
        if is_bucket(workdir):  # it cannot append
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with contextlib.suppress(FileNotFoundError):
                (folder / ROWS).write_bytes((workdir / ROWS).read_bytes())
            stack.callback(upload)
        lines = stack.enter_context((folder / ROWS).open("a+b"))
        _truncate(lines, step)
        # Opened at the first row: tensorboardX takes seconds to import where PyTorch is installed.
        events = functools.cache(lambda: stack.enter_context(_events(folder / "tensorboard", step)))
        yield Logs(write, upload)


@contextlib.contextmanager
def _events(folder: Path, step: int) -> Iterator[Callable[[int, Row], None]]:
    # Not SummaryWriter, whose background thread would hide a full disk.
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog

    def write(step: int, row: Row) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in row.items()]
        events.write_event(Event(wall_time=time.time(), step=step, summary={"value": values}))
        events.flush()

    folder.mkdir(exist_ok=True)
    with contextlib.closing(EventsWriter(str(folder / "events"), f".{time.time_ns()}")) as events:
        restart = {"session_log": {"status": SessionLog.START}}  # hides the later events
        events.write_event(Event(wall_time=time.time(), step=step + 1, **restart))
        yield write


def _truncate(lines: IO[bytes], step: int) -> None:
    """Cuts at the first row after `step`. Any line that an editor added before it stays."""
    lines.seek(0)
    kept, line = 0, b""
    for line in lines:
        try:
            if json.loads(line)["step"] > step:
                break
        except (ValueError, LookupError, TypeError):
            if not line.endswith(b"\n"):  # a row that was cut short
                break
        kept += len(line)
    else:
        lines.write(b"\n" * (line[-1:] not in b"\n"))
        return
    lines.truncate(kept)
