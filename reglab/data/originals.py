"""Reads IDX files, which MNIST comes in, and CIFAR-10's binary batches."""

import gzip
import io
import itertools
import math
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from reglab.base.errors import UsageError
from reglab.data.config import TaskName
from reglab.data.source import ARRAYS, Source, check_size, reading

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
    if path.is_dir():
        found = [*path.glob("*"), *path.glob("*/*")]
        return _named(
            path, ((p.name, p.stat().st_size, p.read_bytes) for p in found if p.is_file())
        )
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            infos = (info for info in archive.infolist() if not info.is_dir())
            return _named(
                path, ((i.filename, i.file_size, partial(archive.read, i)) for i in infos)
            )
    with tarfile.open(path, "r|*") as stream:
        members = ((m, stream.extractfile(m)) for m in stream if m.isfile())
        return _named(path, ((m.name, m.size, file.read) for m, file in members if file))


def parse(name: str, files: Mapping[str, bytes]) -> Source:
    """The data set in `files`, which maps file names to contents."""
    if any(CIFAR_NAMES.fullmatch(file) for file in files):
        return _cifar(name, files)
    arrays = []
    for array in ARRAYS[:4]:
        matches = sorted(filter(IDX_NAMES[array].fullmatch, files))
        if len({match.removesuffix(".gz") for match in matches}) != 1:
            raise UsageError(
                f"{name} should hold one IDX file for {array}, but has {matches or 'none'}. "
                "Expected train-images-idx3-ubyte, train-labels-idx1-ubyte and their t10k- twins, "
                "or the .bin files of CIFAR-10's binary (not Python) version. Unpack any other data"
            )
        with reading(f"{matches[0]} in {name}"):
            arrays.append(_idx(files[matches[0]]))
    x_train, y_train, x_test, y_test = arrays
    task: TaskName = "auto" if y_train.dtype.kind == "f" else "classification"
    return Source(name, x_train, y_train, x_test, y_test, task)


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


def _named(source: Path, found: Iterable[tuple[str, int, Callable[[], bytes]]]) -> dict[str, bytes]:
    """Reads the data files among `found`, each given as its path, its size and its reader."""
    files: dict[str, bytes] = {}
    for path, size, read_file in found:
        name = PurePosixPath(path).name
        if _is_data(name):
            check_size(source, size + sum(map(len, files.values())))
            if files.setdefault(name, content := read_file()) != content:
                raise ValueError(f"it holds two different files named {name}")
    return files
