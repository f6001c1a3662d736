"""Reads IDX files, which MNIST comes in, and CIFAR-10's binary batches."""

import gzip
import io
import itertools
import math
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from reglab.base.errors import UsageError
from reglab.data.source import Source, blaming, check_size

# The usual names are train-images-idx3-ubyte.gz and t10k-labels-idx1-ubyte.gz; copies vary.
IDX_NAMES = {
    f"{letter}_{split}": re.compile(rf"(?!\.).*({prefix})[-_.]{kind}[-_.]idx\d.*", re.IGNORECASE)
    for split, prefix in (("train", "train"), ("test", "t10k|test"))
    for letter, kind in (("x", "images"), ("y", "labels"))
}
IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
CIFAR_NAMES = re.compile(r"(data_batch_\d+|test_batch)\.bin")
CIFAR_RECORD = 1 + 3 * 32 * 32  # a label, then the red, green and blue planes


def holds_originals(path: Path) -> bool:
    if not path.is_dir():
        return zipfile.is_zipfile(path) or tarfile.is_tarfile(path)
    # A class's folder may hold a great many images, and none of these.
    entries = (itertools.islice(folder.glob("*"), 1000) for folder in [path, *path.glob("*/")])
    return any(_is_data(entry.name) for entry in itertools.chain(*entries))


def unpack(path: Path) -> dict[str, bytes]:
    """The IDX files and CIFAR batches in a folder, a zip file or a tar archive, by file name."""
    files: dict[str, bytes] = {}
    for member, size, read in _members(path):
        if _is_data(name := PurePosixPath(member).name):
            check_size(path, size + sum(map(len, files.values())))
            content = read()
            if files.setdefault(name, content) != content:
                raise ValueError(f"it holds two different files named {name}")
    return files


def parse(name: str, files: Mapping[str, bytes]) -> Source:
    """The data set in `files`, which maps file names to contents."""
    if any(CIFAR_NAMES.fullmatch(file) for file in files):
        return _cifar(name, files)
    arrays: dict[str, Any] = {}
    for array, pattern in IDX_NAMES.items():
        matches = sorted(filter(pattern.fullmatch, files))
        if len({match.removesuffix(".gz") for match in matches}) != 1:
            raise UsageError(
                f"{name} should hold one IDX file for {array}, but has {matches or 'none'}. "
                "Expected train-images-idx3-ubyte, train-labels-idx1-ubyte and their t10k- twins, "
                "or the .bin files of CIFAR-10's binary (not Python) version. Unpack any other data"
            )
        with blaming(f"cannot read {matches[0]} in {name}"):
            arrays[array] = _idx(files[matches[0]])
    is_float = arrays["y_train"].dtype.kind == "f"
    return Source(name, **arrays, task="auto" if is_float else "classification")


def _idx(content: bytes) -> np.ndarray:
    is_zipped = content.startswith(b"\x1f\x8b")  # not by name: browsers unzip a file and keep it
    stream = gzip.open(io.BytesIO(content)) if is_zipped else io.BytesIO(content)  # noqa: SIM115
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in IDX_TYPES:
        raise ValueError("it is not an IDX file")
    dtype = np.dtype(IDX_TYPES[magic[2]])
    shape = np.frombuffer(stream.read(4 * magic[3]), ">u4", magic[3]).tolist()
    check_size("an IDX file", size := math.prod(shape) * dtype.itemsize)
    if len(values := stream.read(size + 1)) != size:
        raise ValueError(f"its length does not match the {size:,} bytes that its header promises")
    return np.frombuffer(values, dtype).reshape(shape)


def _cifar(name: str, files: Mapping[str, bytes]) -> Source:
    def split(prefix: str) -> tuple[np.ndarray, np.ndarray]:
        batches = sorted(file for file in files if file.startswith(prefix))
        numbered = [f"data_batch_{k + 1}.bin" for k in range(len(batches))]
        if not batches or (prefix == "data_batch" and set(batches) != set(numbered)):
            raise UsageError(f"{name} is missing a {prefix} file; it has {batches or 'none'}")
        for batch in batches:
            if not files[batch] or len(files[batch]) % CIFAR_RECORD:
                raise UsageError(f"{batch} in {name} is cut short")
        content = b"".join(files[batch] for batch in batches)
        records = np.frombuffer(content, np.uint8).reshape(-1, CIFAR_RECORD)
        return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]

    return Source(name, *split("data_batch"), *split("test_batch"), "classification")


def _is_data(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (CIFAR_NAMES, *IDX_NAMES.values()))


def _members(path: Path) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    """The name, the size and a reader of each file in it."""
    if path.is_dir():
        for file in filter(Path.is_file, [*path.glob("*"), *path.glob("*/*")]):
            yield file.name, file.stat().st_size, file.read_bytes
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for info in archive.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, partial(archive.read, info)
    else:
        with tarfile.open(path, "r|*") as stream:
            for member in stream:
                if member.isfile() and (content := stream.extractfile(member)):
                    yield member.name, member.size, content.read
