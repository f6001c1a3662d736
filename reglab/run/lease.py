"""Keeps a folder to one holder, on a bucket or any file system, with plain files alone.

Each claimant writes a file of its own and then looks for others, so two cannot miss each other.
"""

import contextlib
import os
import platform
import random
import sys
import threading
import time
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import psutil

from reglab.base.text import warn, warning_once

BEAT, EXPIRY = 3.0, 30.0  # seconds between renewals, and without one before a holder is dead
ANY = ("silent", "alive")  # a holder on another machine is silent until it is seen to renew
# Where a process number means the same. Machines, and the containers on one, may share a name.
_PLACE = platform.node(), psutil.boot_time(), Path("/proc/self/ns/pid").resolve().name
MACHINE = str(zlib.crc32(repr(_PLACE).encode()))
_held: set[Path] = set()
_seen: dict[Path, tuple[bytes, float]] = {}  # timed here, since machines' clocks may differ


@contextlib.contextmanager
def hold(folder: Path, outwait: Collection[str] = ()) -> Iterator[bool]:
    """Yields whether it has the folder. It waits for the kinds of holder in `outwait`."""
    me = psutil.Process()
    mine = folder / f".lease-{MACHINE}-{me.pid}-{me.create_time():.0f}-{threading.get_ident()}"
    if mine in _held or not _take(mine, outwait):  # a trial's run holds its folder again
        yield mine in _held
        return
    _held.add(mine)
    released = threading.Event()
    (renewal := threading.Thread(target=_renew, args=(mine, released), daemon=True)).start()
    try:
        yield True
    finally:
        _held.remove(mine)
        released.set()
        renewal.join()
        mine.unlink(missing_ok=True)


@warning_once()
def _take(mine: Path, outwait: Collection[str]) -> bool:
    mine.parent.mkdir(parents=True, exist_ok=True)
    while (holders := _others(mine)) <= set(outwait):
        if not holders:
            mine.write_bytes(b"0")
            if not _others(mine):
                return True
            mine.unlink()
        elif "alive" not in outwait:
            warn(f"waiting up to {EXPIRY:.0f} s to see if the last run in {mine.parent} is alive")
        time.sleep(random.SystemRandom().uniform(0, BEAT / 3))
    return False


def _others(mine: Path) -> set[str]:
    """What is known of the other claimants. The files of the dead are removed."""
    states = set()
    for path in set(mine.parent.glob(".lease-*")) - {mine}:
        with contextlib.suppress(FileNotFoundError):
            states.add(state := _state(path))
            if state == "dead":
                path.unlink()
    return states - {"dead"}


def _state(path: Path) -> str:
    _, machine, pid, born, _ = path.name.split("-")
    if machine == MACHINE:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(int(pid))
            if abs(process.create_time() - int(born)) < 2 and process.status() != "zombie":
                return "alive"
        return "dead"
    beat, now = path.read_bytes(), time.monotonic()
    last, since = _seen.setdefault(path, (beat, now))
    if beat != last:
        _seen[path] = beat, now
        return "alive"
    return "dead" if now - since > EXPIRY else "silent"


def _renew(mine: Path, released: threading.Event) -> None:
    while not released.wait(BEAT):
        with contextlib.suppress(Exception):  # the next beat tries again
            try:
                mine.read_bytes()
            except FileNotFoundError:  # not one more write: the folder may have a new holder
                print(f"error: this run lost its lease on {mine.parent}", file=sys.stderr)
                os._exit(1)
            mine.write_bytes(b"%d" % time.time_ns())
