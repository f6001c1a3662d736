import os

# Before JAX starts: every test of the trainer then runs a real pmap, over two devices.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
# The tests spend their time compiling, not running.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def scratch_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
