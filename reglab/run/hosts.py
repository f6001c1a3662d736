"""The processes of a run, and their devices. Each process holds a whole copy of the state."""

import contextlib
import os
import sys
import threading
import zlib
from collections.abc import Iterator

import jax
import numpy as np
from jax._src.distributed import global_state  # JAX has no public name for its coordinator
from jax.experimental import multihost_utils

from reglab.base.text import printable, warn

SLOW, PATIENCE = 15, 6 * 3600  # seconds of waiting for a process, before a message and an error
GRACE = 3  # seconds for a process to meet another's error itself, and end in good order


def is_first() -> bool:
    """Whether this is the process that writes the logs."""
    return jax.process_index() == 0


@contextlib.contextmanager
def slow_hosts() -> Iterator[None]:
    (timer := threading.Timer(SLOW, warn, ["waiting for the run's other processes"])).start()
    try:
        yield
    finally:
        timer.cancel()


def gather(number: int) -> list[int]:
    """Every process's `number`. All must call it, so it also makes them wait for each other."""
    if not global_state.client:
        return [number]
    with slow_hosts():
        global_state.client.wait_at_barrier("reglab", 1000 * PATIENCE)  # collectives time out
    return multihost_utils.process_allgather(np.int32(number)).tolist()


def all_equal(value: object) -> bool:
    return len(set(gather(zlib.crc32(repr(value).encode()) // 2))) == 1


@contextlib.contextmanager
def together() -> Iterator[None]:
    """An error in here ends the other processes too, wherever they are waiting for this one."""
    if not (client := global_state.client):
        yield
        return

    def watch() -> None:
        while not ended.wait(1):
            for code, cause in client.key_value_dir_get("failure")[:1]:
                if not ended.wait(GRACE):
                    print(f"error: {cause}", file=sys.stderr, flush=True)
                    with contextlib.suppress(Exception):
                        jax.distributed.shutdown()
                    os._exit(int(code.split("/")[1]))

    ended = threading.Event()
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
        gather(0)
    except BaseException as error:
        cause = printable(f"in process {jax.process_index()}: {type(error).__name__}: {error}")
        client.key_value_set(f"failure/{getattr(error, 'exit_code', 1)}", cause, True)
        raise
    finally:
        ended.set()
        watcher.join()
