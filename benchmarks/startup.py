"""How long the command takes to answer, in a new process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from reglab.base import home

COMMAND = [sys.executable, str(home.HOME / "train.py")]


def times() -> Iterator[tuple[str, float]]:
    began = time.perf_counter()
    subprocess.run([*COMMAND, "--help"], check=True, stdout=subprocess.DEVNULL)
    yield "`--help`", time.perf_counter() - began
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("cold", "warm"):
            seconds = _first_step(Path(folder, cache), Path(folder, "cache"))
            yield f"the quickstart's first step, with a {cache} compilation cache", seconds


def _first_step(workdir: Path, cache: Path) -> float:
    command = [*COMMAND, "quickstart", f"workdir={workdir}", "log_every=1"]
    env, rows = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}, workdir / "metrics.jsonl"
    began = time.perf_counter()
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        while not (rows.exists() and rows.stat().st_size):
            if process.poll() is not None:
                raise subprocess.CalledProcessError(process.returncode, command)
            time.sleep(0.02)
        process.kill()
        return time.perf_counter() - began
