"""One holder a folder, on a disk and in a bucket."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import ROOT
from runs import STARTED

from reglab.run import lease

HOLDER = """
import sys, time
from reglab.base.home import user_path
from reglab.run import lease
lease.BEAT, lease.MACHINE = 0.05, sys.argv[2]
with lease.hold(user_path(sys.argv[1])):
    print(flush=True)
    time.sleep(100)
"""


@pytest.fixture(params=["disk", "bucket"])
def folder(request, monkeypatch):
    monkeypatch.setattr(lease, "BEAT", 0.05)
    monkeypatch.delattr("fcntl.flock")
    return Path("run").resolve() if request.param == "disk" else request.getfixturevalue("bucket")


def start_holder(folder, machine):
    command = [sys.executable, "-c", HOLDER, str(folder), machine]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    STARTED.append(process := subprocess.Popen(command, cwd=ROOT, **pipes))
    assert process.stdout.readline()
    return process


def can_hold(folder):
    with lease.hold(folder, ["silent"]) as is_held:
        return is_held


def test_claimants_take_turns(folder):
    def work(_):
        start.wait()
        with lease.hold(folder, lease.ANY):
            inside.append(True)
            time.sleep(0.02)
            return len(inside), inside.pop()

    inside, start = [], threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(8))) == {(1, True)}
    assert not list(folder.glob(".lease-*"))


@pytest.mark.parametrize("is_here", [True, False])
def test_a_holder_is_respected_until_it_is_killed(folder, is_here, monkeypatch, caplog):
    monkeypatch.setattr(lease, "EXPIRY", 1000)
    holder = start_holder(folder, lease.MACHINE if is_here else "elsewhere")
    assert not can_hold(folder)
    holder.kill()
    holder.wait()
    if not is_here:
        monkeypatch.setattr(lease, "EXPIRY", 0.2)
        lease._seen.clear()
    assert can_hold(folder)
    assert ("waiting up to" in caplog.text) != is_here


def test_a_holder_that_was_taken_for_dead_stops():
    holder = start_holder(Path("run").resolve(), "elsewhere")
    while holder.poll() is None:
        for path in Path("run").iterdir():
            path.unlink()
        time.sleep(0.05)
    assert "lost its lease" in holder.stderr.read()
