"""One holder a folder, on a disk and in a bucket."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from helpers import ROOT
from runs import LINEAR, STARTED, contents, run

import train
from reglab.run import folders, lease
from reglab.run.workdir import Workdir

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


def test_a_change_of_the_clock_does_not_make_a_holder_dead(monkeypatch):
    folder, born = Path("run").resolve(), psutil.Process.create_time
    holder = start_holder(folder, lease.MACHINE)
    with lease.hold(own := Path("own").resolve()):
        files = list(own.iterdir())
        monkeypatch.setattr(psutil.Process, "create_time", lambda self: born(self) + 3600)
        assert not can_hold(folder)
        assert can_hold(own)
        assert list(own.iterdir()) == files
    assert holder.poll() is None


def test_a_second_hold_is_not_taken_for_one_that_was_never_renewed(folder, monkeypatch):
    """As when a study's workers all start together, and then all end together."""
    monkeypatch.setattr(lease, "BEAT", 1000)
    monkeypatch.setattr(lease, "EXPIRY", 0.01)
    for _ in range(2):
        with lease.hold(folder), monkeypatch.context() as patch:
            patch.setattr(lease, "MACHINE", "elsewhere")
            with lease.hold(folder) as is_held:
                assert not is_held
        time.sleep(0.02)


@pytest.mark.parametrize(
    "owner, function, override",
    [
        (train, "Trainer", "log_every=1"),
        (train.Trainer, "advance", "log_every=1"),
        (train.Trainer, "advance", "checkpoint_every=1"),
        (Workdir, "save", "checkpoint_every=12"),
    ],
    ids=["opening the logs", "a row", "a checkpoint", "the summary"],
)
def test_a_run_that_slept_and_lost_its_folder_writes_no_more(
    small, monkeypatch, owner, function, override
):
    def slept(*arguments):
        result = original(*arguments)
        for path in Path("run").glob(".lease-*"):
            path.unlink()
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
        before.update(contents())
        return result

    before, original = {}, getattr(owner, function)
    monkeypatch.setattr(lease, "BEAT", 1000)  # a timer does not run during sleep
    monkeypatch.setattr(os, "_exit", sys.exit)
    monkeypatch.setattr(owner, function, slept)
    with pytest.raises(SystemExit):
        run(LINEAR, override)
    assert contents() == before


def test_a_renewal_that_was_held_up_does_not_bring_a_lost_lease_back(monkeypatch):
    def slowly(mine, write=lease._write):
        mine.unlink()
        mine.with_name(".lease-elsewhere-1-1-1").write_text("the new holder's")
        return write(mine)

    monkeypatch.setattr(lease, "BEAT", 1000)
    monkeypatch.setattr(os, "_exit", sys.exit)
    with lease.hold(Path("run").resolve()):
        monkeypatch.setattr(lease, "EXPIRY", 0)
        lease.confirm()  # late, but alone
        monkeypatch.setattr(lease, "_write", slowly)
        with pytest.raises(SystemExit):
            lease.confirm()


def test_a_file_that_only_looks_like_a_lease_is_left_alone(folder):
    folders.write(stray := folder / ".lease-notes", "mine")
    assert can_hold(folder)
    assert stray.exists()
