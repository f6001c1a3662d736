"""Killed processes, damaged checkpoints and full disks."""

import errno
import json
import os
import resource
import shutil
import signal
import time
from codecs import BOM_UTF8
from pathlib import Path

import pytest
from runs import LINEAR, contents, finish, rows, run, start, summary_of

import train
from reglab.run import checkpoints

pytestmark = pytest.mark.usefixtures("small")


def wait_for(process, pattern, other_than=()):
    """Returns once the process has made a new path in its checkpoints that matches."""
    deadline = time.monotonic() + 200
    while not set(Path("run/checkpoints").glob(pattern)) - set(other_than):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def assert_same_as_unbroken(unbroken):
    assert summary_of()["params_sha256"] == unbroken["params_sha256"]
    assert rows() == rows("unbroken")


@pytest.mark.parametrize(
    "signals",
    [
        [signal.SIGKILL],
        pytest.param(
            [signal.SIGKILL] * 20 + [signal.SIGTERM, signal.SIGINT], marks=pytest.mark.thorough
        ),
    ],
    ids=["one", "many"],
)
def test_a_killed_run_ends_as_an_unbroken_one(rng, signals):
    steps = f"steps={20 + 20 * len(signals)}"
    unbroken = run(steps, "workdir=unbroken")
    assert rows("unbroken")[-1]["frames/schedule_weight"] > 0
    for attempt, number in enumerate(signals):
        before = list(Path("run/checkpoints").glob("*"))
        process = start(steps)
        if attempt % 2 == 0:  # during a save
            wait_for(process, "*tmp*", before)
            time.sleep(rng.uniform(0, 0.02))
        else:
            wait_for(process, "*[05]", before)
            time.sleep(rng.uniform(0, 0.1))
        process.send_signal(number)
        _, errors = finish(process, -number if number == signal.SIGKILL else 128 + number)
        saved, damaged = checkpoints.newest(Path("run/checkpoints").resolve())
        assert not damaged
        assert number == signal.SIGKILL or f"saved and stopped at step {saved.step}." in errors
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 12, "lo')
    run(steps)
    assert_same_as_unbroken(unbroken)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def zero(path):
    path.write_bytes(bytes(path.stat().st_size))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [truncate, zero, flip_a_bit, Path.unlink])
def test_damage_to_any_file_is_harmless_or_detected(damage):
    run(LINEAR)
    folder = Path("run/checkpoints").resolve()
    sound, steps = checkpoints.newest(folder)[0], set()
    for path, content in contents(folder / "12").items():
        if content:
            damage(path)
            found, damaged = checkpoints.newest(folder)
            steps.add(found.step)
            assert (found.step, list(damaged)) == (10, [folder / "12"]) or str(found) == str(sound)
            path.write_bytes(content)
    assert 10 in steps


def test_a_flipped_bit_in_the_values_is_detected(monkeypatch):
    run(LINEAR)
    folder = Path("run/checkpoints").resolve()
    saved, _ = checkpoints.newest(folder)
    # Saved with the checksum of the values before the flip, as Orbax would hand them back.
    weights = saved.arrays["state:variables:params:model.0:kernel"]
    weights.view("u4")[0, 0] ^= 1
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "sha256", lambda _: saved.record["arrays_sha256"])
        checkpoints.save(folder, 13, saved.arrays, saved.record)
    assert list(checkpoints.newest(folder)[1]) == [folder / "13"]


@pytest.mark.parametrize("steps", [["12"], ["10", "12"]])
def test_a_damaged_checkpoint_is_set_aside_and_the_run_recovers(caplog, steps):
    unbroken = run(LINEAR, "workdir=unbroken")
    shutil.copytree("unbroken", "run")
    for step in steps:
        truncate(Path(f"run/checkpoints/{step}/record/metadata"))
    assert train.main(["small.yaml", LINEAR, "seed=1"]) == 2
    run(LINEAR)
    assert "checkpoints/12 is damaged" in caplog.text
    assert sorted(path.name for path in Path("run").glob("damaged-*/1?")) == steps
    assert rows(next(Path("run").glob("damaged-*"))) == rows("unbroken")
    assert_same_as_unbroken(unbroken)


def test_a_newer_format_is_refused_and_kept(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", checkpoints.FORMAT + 1)
        run(LINEAR)
    before = contents()
    assert train.main(["small.yaml", LINEAR]) == 2
    assert "newer reglab" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize(
    "override, message",
    [("log_every=1", "cannot write to"), ("checkpoint_every=1", "cannot save step 6")],
)
def test_a_full_disk_is_reported_and_the_run_resumes(capsys, monkeypatch, override, message):
    unbroken = run(LINEAR, override, "workdir=unbroken")
    save, limits = checkpoints.save, resource.getrlimit(resource.RLIMIT_FSIZE)

    def save_then_fill_the_disk(folder, step, *arguments):
        save(folder, step, *arguments)
        if step == 5:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save", save_then_fill_the_disk)
        try:
            code = train.main(["small.yaml", LINEAR, override])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == 1
    assert message in capsys.readouterr().err
    run(LINEAR, override)
    assert_same_as_unbroken(unbroken)


def test_a_checkpoint_that_would_not_fit_is_not_started(capsys, monkeypatch):
    monkeypatch.setattr(checkpoints, "OVERHEAD", 2 * shutil.disk_usage(".").total)
    assert train.main(["small.yaml", LINEAR]) == 1
    assert "is full: step 5 needs" in capsys.readouterr().err


@pytest.mark.parametrize(
    "error",
    [
        PermissionError(errno.EACCES, "Permission denied"),
        OSError(errno.ESTALE, "Stale file handle"),
        MemoryError(),
        ValueError("UNAVAILABLE: Error reading local file"),
    ],
)
def test_an_error_that_may_pass_stops_the_run_and_moves_nothing(monkeypatch, capsys, error):
    def fail(*_):
        raise Exception("Encountered error while reading array") from error

    run(LINEAR)
    before = contents()
    monkeypatch.setattr("orbax.checkpoint.PyTreeCheckpointHandler.restore", fail)
    assert train.main(["small.yaml", LINEAR, "steps=30"]) == 1
    assert type(error).__name__ in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("has_listing", [True, False])
def test_a_file_that_cannot_be_looked_at_is_not_taken_for_a_missing_one(monkeypatch, has_listing):
    def stale(path, *arguments, stat=os.stat, **keywords):
        if "12/arrays" in str(path):
            raise OSError(errno.ESTALE, "Stale file handle")
        return stat(path, *arguments, **keywords)

    run(LINEAR)
    if not has_listing:
        Path("run/checkpoints/12", checkpoints.LISTING).unlink()
    before = contents()
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", stale)
        assert train.main(["small.yaml", LINEAR, "steps=30"]) == 1
    assert contents() == before


def test_files_that_an_editor_saved_again_lose_nothing():
    run(LINEAR)
    first, *others = Path("run/metrics.jsonl").read_bytes().splitlines()
    Path("run/metrics.jsonl").write_bytes(b"\r\n".join([BOM_UTF8 + first, b"", b"# note", *others]))
    config = Path("run/config.yaml")
    config.write_bytes(BOM_UTF8 + config.read_bytes().replace(b"\n", b"\r\n"))
    run(LINEAR, "steps=20")
    lines = Path("run/metrics.jsonl").read_bytes().splitlines()
    assert [json.loads(line)["step"] for line in lines if b"{" in line] == [4, 8, 12, 16, 20]
