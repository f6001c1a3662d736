"""Reads IDX files, CIFAR-10's binary batches and .npz archives."""

import contextlib
import gzip
import math
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from reglab.data.config import TaskName
from reglab.data.source import ARRAYS, Source
from reglab.errors import UsageError

# The usual names are train-images-idx3-ubyte.gz and t10k-labels-idx1-ubyte.gz; copies vary.
IDX_NAMES = {
    f"{letter}_{split}": re.compile(rf"(?!\.).*({prefix})[-_.]{kind}[-_.]idx\d.*", re.IGNORECASE)
    for split, prefix in (("train", "train"), ("test", "t10k|test"))
    for letter, kind in (("x", "images"), ("y", "labels"))
}
IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
CIFAR_NAMES = re.compile(r"(data_batch_\d+|test_batch)\.bin")
CIFAR_RECORD = 1 + 3 * 32 * 32  # a label, then the red, green and blue planes


def read(path: Path) -> Source:
    """Reads whatever `data.path` names."""
    if not path.exists():
        raise UsageError(f"data.path: {path} does not exist")
    if path.suffix.lower() == ".npz":
        return _npz(path)
    with _reading(path):
        return parse(str(path), unpack(path))


def unpack(path: Path) -> dict[str, bytes]:
    """The IDX files and CIFAR batches in a folder, a zip file or a tar archive, by file name."""
    if path.is_dir():
        found = [*path.glob("*"), *path.glob("*/*")]
        return _named([(p, p.read_bytes()) for p in found if p.is_file() and _is_data(p.name)])
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name[-1] != "/" and _is_data(name)]
            return _named([(Path(name), archive.read(name)) for name in names])
    if tarfile.is_tarfile(path):
        with tarfile.open(path, "r|*") as stream:
            members = ((m.name, stream.extractfile(m)) for m in stream if _is_data(m.name))
            return _named([(Path(name), file.read()) for name, file in members if file])
    raise UsageError(
        f"data.path: {path} is not an .npz file, CIFAR-10's binary archive or a folder of IDX files"
    )


def parse(name: str, files: Mapping[str, bytes]) -> Source:
    """The data set in `files`, which maps file names to contents."""
    if any(CIFAR_NAMES.fullmatch(file) for file in files):
        return _cifar(name, files)
    arrays = []
    for array in ARRAYS:
        matches = sorted(filter(IDX_NAMES[array].fullmatch, files))
        if len({match.removesuffix(".gz") for match in matches}) != 1:
            raise UsageError(
                f"{name} should hold one IDX file for {array}, but has {matches or 'none'}. "
                "Expected train-images-idx3-ubyte, train-labels-idx1-ubyte and their t10k- twins, "
                "or the .bin files of CIFAR-10's binary (not Python) version"
            )
        with _reading(f"{matches[0]} in {name}"):
            arrays.append(_idx(files[matches[0]]))
    x_train, y_train, x_test, y_test = arrays
    task: TaskName = "auto" if y_train.dtype.kind == "f" else "classification"
    return Source(name, x_train, y_train, x_test, y_test, task)


def _npz(path: Path) -> Source:
    with _reading(path), np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as archive:
        if missing := [name for name in ARRAYS if name not in archive]:
            raise UsageError(f"{path} lacks {', '.join(missing)}; it holds {', '.join(archive)}")
        arrays: dict[str, Any] = {}
        for name in ARRAYS:
            with _reading(f"{name} in {path}"):
                arrays[name] = archive[name]
    return Source(str(path), **arrays)


def _idx(content: bytes) -> np.ndarray:
    if content.startswith(b"\x1f\x8b"):  # by content: browsers unzip a file and keep its name
        content = gzip.decompress(content)
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in IDX_TYPES:
        raise ValueError("it is not an IDX file")
    dtype, rank = np.dtype(IDX_TYPES[content[2]]), content[3]
    shape = np.frombuffer(content, ">u4", rank, offset=4).tolist()
    start = 4 + 4 * rank
    if len(content) != (size := start + math.prod(shape) * dtype.itemsize):
        raise ValueError(f"it has {len(content):,} bytes, but its header promises {size:,}")
    return np.frombuffer(content, dtype, offset=start).reshape(shape)


def _cifar(name: str, files: Mapping[str, bytes]) -> Source:
    def split(prefix: str) -> tuple[np.ndarray, np.ndarray]:
        batches = sorted(file for file in files if file.startswith(prefix))
        if not batches:
            raise UsageError(f"{name} has no {prefix}*.bin")
        for batch in batches:
            if len(files[batch]) % CIFAR_RECORD:
                raise UsageError(f"{batch} in {name} is cut short: it ends in part of a record")
        content = b"".join(files[batch] for batch in batches)
        records = np.frombuffer(content, np.uint8).reshape(-1, CIFAR_RECORD)
        return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]

    return Source(name, *split("data_batch"), *split("test_batch"), "classification")


def _is_data(path: str) -> bool:
    name = PurePosixPath(path).name
    return any(pattern.fullmatch(name) for pattern in (CIFAR_NAMES, *IDX_NAMES.values()))


def _named(found: list[tuple[Path, bytes]]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for path, content in found:
        if files.setdefault(path.name, content) != content:
            raise ValueError(f"it holds two different files named {path.name}")
    return files


@contextlib.contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        EOFError,
        ValueError,
        zlib.error,
        zipfile.BadZipFile,
        tarfile.TarError,
    ) as error:
        raise UsageError(f"cannot read {name}: {error}") from error
