"""Keeps a folder to one holder, on a bucket or any file system, with plain files alone.

Each claimant writes a file of its own and then looks for others, so two cannot miss each other.
"""

import contextlib
import os
import platform
import random
import re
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
NAME = re.compile(r"\.lease-(?P<machine>\w+)-(?P<pid>\d+)-(?P<born>\d+)-\d+")
# Where a process number means the same. Machines, and the containers on one, may share a name.
_PLACE = platform.node(), psutil.boot_time(), Path("/proc/self/ns/pid").resolve().name
MACHINE = str(zlib.crc32(repr(_PLACE).encode()))
_BORN = round(psutil.Process().create_time())  # taken once, since it moves with the clock
_held: dict[Path, float] = {}  # the last renewal, by the clock that counts a laptop's sleep
_seen: dict[Path, tuple[bytes, float]] = {}  # timed here, since machines' clocks may differ
_renewing = threading.Lock()


@contextlib.contextmanager
def hold(folder: Path, outwait: Collection[str] = ()) -> Iterator[bool]:
    """Yields whether it has the folder. It waits for the kinds of holder in `outwait`."""
    mine = folder / f".lease-{MACHINE}-{os.getpid()}-{_BORN}-{threading.get_ident()}"
    if mine in _held or not _take(mine, outwait):  # a trial's run holds its folder again
        yield mine in _held
        return

    def keep() -> None:
        while not released.wait(BEAT):
            with contextlib.suppress(Exception):  # the next beat tries again
                _renew(mine)

    released = threading.Event()
    try:
        threading.Thread(target=keep, daemon=True).start()
        yield True
    finally:
        released.set()
        with _renewing, contextlib.suppress(Exception):  # a file that is left behind expires
            del _held[mine]
            mine.unlink()


def confirm() -> None:
    """Call it before a write: a process that was asleep or cut off may have lost its folder."""
    for mine in filter(_is_late, list(_held)):
        _renew(mine)


@warning_once()
def _take(mine: Path, outwait: Collection[str]) -> bool:
    mine.parent.mkdir(parents=True, exist_ok=True)
    while (holders := _others(mine)) <= set(outwait):
        if not holders:
            written = _write(mine)
            if not _others(mine):
                _held[mine] = written
                return True
            mine.unlink(missing_ok=True)
        elif "alive" not in outwait:
            warn(f"waiting up to {EXPIRY:.0f} s to see if the last run in {mine.parent} is alive")
        time.sleep(random.SystemRandom().uniform(0, BEAT / 3))
    return False


def _renew(mine: Path) -> None:
    with _renewing:
        if mine not in _held:
            return
        with contextlib.suppress(FileNotFoundError):
            mine.read_bytes()
            written = _write(mine)
            # A write that was held up may have brought back a file that a new holder had removed.
            if not (_is_late(mine) and _others(mine)):
                _held[mine] = written
                return
        try:
            print(f"error: this run lost its lease on {mine.parent}", file=sys.stderr)
            mine.unlink()
        finally:
            os._exit(1)  # not one more write


def _write(mine: Path) -> float:
    """Contents that the file has never had, as a claimant may remember it from an earlier hold."""
    mine.write_text(str(now := time.time()))
    return now


def _is_late(mine: Path) -> bool:
    return abs(time.time() - _held.get(mine, 0)) > EXPIRY / 2


def _others(mine: Path) -> set[str]:
    """What is known of the other claimants. The files of the dead are removed."""
    try:  # not `glob`, which takes a folder that it cannot list for empty
        paths = [path for path in mine.parent.iterdir() if path.name != mine.name]
    except FileNotFoundError:  # a bucket has no empty folders
        return set()
    states = {path: _state(path, name) for path in paths if (name := NAME.fullmatch(path.name))}
    for path in states:
        if states[path] == "dead":
            path.unlink(missing_ok=True)
    return set(states.values()) - {"dead"}


def _state(path: Path, name: re.Match[str]) -> str:
    with contextlib.suppress(psutil.Error):
        if name["machine"] == MACHINE:
            if not psutil.pid_exists(pid := int(name["pid"])):
                return "dead"
            if (process := psutil.Process(pid)).status() == "zombie":
                return "dead"
            # If not, the number is in use again or the clock was set, and the renewals tell which.
            if abs(process.create_time() - int(name["born"])) < 2:
                return "alive"
    asked = time.monotonic()  # before the answer, which may be slow to come
    try:
        beat = path.read_bytes()
    except FileNotFoundError:  # released, or on a bucket just replaced
        return "silent"
    last, since = _seen.setdefault(path, (beat, time.monotonic()))
    if beat != last:
        _seen[path] = beat, time.monotonic()
        return "alive"
    return "dead" if asked - since > EXPIRY else "silent"
