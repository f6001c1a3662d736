"""Paths in Google Cloud Storage, and local copies of them."""

import hashlib
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import filelock
import fsspec
from etils import epath
from gcsfs import retry
from google.auth.exceptions import GoogleAuthError

from reglab.base.errors import UsageError
from reglab.base.text import printable

ERRORS = retry.HttpError, GoogleAuthError, *retry.RETRIABLE_EXCEPTIONS  # beside OSError
os.environ.setdefault("EPATH_USE_TF", "0")  # TensorFlow would take the GPU's memory
# Otherwise a process never sees what another writes to a folder that it has listed.
fsspec.config.conf.setdefault("gs", {})["use_listings_cache"] = False


def path(url: str) -> Any:
    if len(epath.Path(url).parts) < 3 or ".." in epath.Path(url).parts:
        raise UsageError(f"write gs://BUCKET/PATH, without .., not {url:.300}")
    return epath.Path(url)


def download(url: str, cache: Path) -> Path:
    """Copies the objects unless they are unchanged. The machine's other processes wait."""
    folder = cache / _digest(url)
    try:
        bucket, pattern = fsspec.url_to_fs(url)
        found = bucket.glob(pattern, detail=True)
        for name in [name for name in found if found[name]["type"] == "directory"]:
            found |= bucket.find(name, detail=True)
        files = {n: f for n, f in found.items() if f["type"] == "file" and not n.endswith("/")}
        if not files:
            raise FileNotFoundError("it does not exist")
        stamp = folder / _digest(sorted((name, f["generation"]) for name, f in files.items()))
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not stamp.exists():
                shutil.rmtree(folder, ignore_errors=True)
                _fetch(url, files, folder)
                stamp.touch()
    except Exception as error:  # the client's errors have no common class
        raise UsageError(f"cannot copy {url}: {error}") from error
    return folder / pattern


def _fetch(url: str, files: dict[str, Any], folder: Path) -> None:
    size = sum(file["size"] for file in files.values())
    print(printable(f"Copying {size / 1e6:,.1f} MB from {url} to {folder}"), file=sys.stderr)
    originals = [str(path(f"gs://{name}")) for name in files]
    fsspec.filesystem("gs").get(originals, [str(folder / name) for name in files])


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
