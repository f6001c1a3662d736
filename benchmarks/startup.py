"""How long the command takes to answer, in a new process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from reglab import cli

COMMAND = [sys.executable, str(cli.HOME / "train.py")]


def times() -> Iterator[tuple[str, float]]:
    yield "`--help`", _until("usage", ["--help"], {})
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("cold", "warm"):
            arguments = ["quickstart", f"workdir={folder}/{cache}", "log_every=1"]
            seconds = _until("step 1/", arguments, {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"})
            yield f"the quickstart's first step, with a {cache} compilation cache", seconds


def _until(opening: str, arguments: list[str], env: dict[str, str]) -> float:
    """The seconds until the command prints a line with this opening."""
    began = time.perf_counter()
    with subprocess.Popen(
        [*COMMAND, *arguments], env=os.environ | env, stdout=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stdout or () if line.startswith(opening))
        process.kill()
        return time.perf_counter() - began
