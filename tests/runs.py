"""A small run with all three methods and their states, and ways to start and read it."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from helpers import ROOT

import train
from reglab.base.home import user_path
from reglab.config import configfile
from reglab.run import checkpoints
from reglab.run.workdir import open_workdir

SMALL = """
workdir: run
steps: 12
batch_size: 8
log_every: 4
eval_every: 8
checkpoint_every: 5
steps_per_call: 3
data: {path: small.npz, validation: 11}
optimizer: {lr: 0.01}
model:
  - {type: dense, features: 8, activation: relu}
  - {type: frames, rank: 3, count: 2, penalty: {schedule: true, target: 0.1}}
  - {type: poisson, features: 6, atoms: 16, active: 8}
  - {type: polynomial, degree: 2, penalty: {form: probes, moving_max: 0.9, every: 2}}
"""
STARTED = []  # so that a failed test leaves no process behind
LINEAR = "model=[{type: dense}]"
DEFAULT, SPECIFIED = (
    [f"model.{index}.penalty={preset}" for index in (1, 2, 3)]
    for preset in ("default", "specified")
)
UNSCHEDULED = [*SPECIFIED, "model.1.penalty={preset: specified, schedule: false}"]


def write_small():
    x = np.random.default_rng(0).normal(size=(161, 5))
    y = x[:, :3].argmax(1) + 1
    np.savez("small.npz", x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=y[60:])
    Path("small.yaml").write_text(SMALL)


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def start(*arguments, devices=2, config="small.yaml", prelude="", env=(), **options):
    """Runs the command in a new process, after any `prelude` of Python."""
    script = [ROOT / "train.py"]
    if prelude:
        script = ["-c", f"{prelude}\nimport reglab.__main__\nreglab.__main__.main()"]
    own = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu", "PYTHONPATH": str(ROOT)}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *script, config, *arguments]
    STARTED.append(subprocess.Popen(command, env=os.environ | own | dict(env), **options))
    return STARTED[-1]


def start_pair(*arguments, second=(), preludes=("", "")):
    hosts = [f"hosts.coordinator=127.0.0.1:{free_port()}", "hosts.count=2"]
    return [
        start(*arguments, *hosts, "hosts.index=0", prelude=preludes[0]),
        start(*arguments, *hosts, "hosts.index=1", *second, prelude=preludes[1]),
    ]


def read_until(stream, words):
    assert any(words in line for line in iter(stream.readline, ""))


def finish(process, code=0):
    """Waits for the process, and returns its output and its errors."""
    try:
        output = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == code, output
    return output


def summary_of(folder="run"):
    return json.loads((user_path(folder) / "summary.json").read_bytes())


def run(*overrides, config="small.yaml"):
    return train.run(configfile.load(config, overrides))


def rows(folder="run"):
    return list(map(json.loads, (user_path(folder) / "metrics.jsonl").read_text().splitlines()))


def contents(folder="run"):
    return {p: p.read_bytes() for p in Path(folder).rglob("*") if p.is_file() and p.name != ".lock"}


def trainer(*overrides):
    config = configfile.load("small.yaml", overrides)
    with open_workdir(config) as workdir:
        return train.Trainer(workdir), workdir


def variables_of(folder="run"):
    saved, _ = checkpoints.newest(Path(folder, "checkpoints").resolve())
    return saved.under("state:variables")
