import atexit
import os
import shutil
import tempfile
import time
import uuid

# Set before JAX starts, here and in the processes that the tests start.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")  # so that pmap has a batch to split
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share a GPU
# The tests spend their time compiling, and several train the same model.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"])
# The bucket clients must find no credentials, and must not ask the cloud for any.
os.environ |= {
    "NO_GCE_CHECK": "true",
    "FSSPEC_GCS_TOKEN": "anon",
    "GCSFS_NO_TELEMETRY": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,
    "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
    "TENSORSTORE_GCS_BACKEND": "gcs",
}

import numpy as np
import pytest
import runs

from reglab.base import compiling, home

compiling.repeatably()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def scratch_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield
    while runs.STARTED:
        runs.STARTED.pop().kill()


@pytest.fixture
def small(scratch_folders):
    runs.write_small()


@pytest.fixture(scope="session")
def emulator():
    from fsspec.asyn import AsyncFileSystem
    from gcp_storage_emulator.server import Response, create_server

    def with_generation(response, *arguments, write=Response.write_file, **keywords):
        response["x-goog-generation"] = str(time.time_ns())
        write(response, *arguments, **keywords)

    port = runs.free_port()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("http.server.HTTPServer.request_queue_size", 1000)  # clients come in bursts
        # It lacks the call that moves an object, and the client would retry for a minute.
        patch.setattr("gcsfs.core.GCSFileSystem._mv_file", AsyncFileSystem._mv_file)
        # It lacks this header too, without which TensorStore cannot update what it has read.
        patch.setattr(Response, "write_file", with_generation)
        for name in ("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"):
            patch.setenv(name, f"http://127.0.0.1:{port}")
        with create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket"):
            yield


@pytest.fixture
def bucket(emulator):
    """An empty folder of a bucket on loopback."""
    return home.user_path(f"gs://bucket/{uuid.uuid4().hex}")
