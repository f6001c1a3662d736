"""Data sets by name, through TensorFlow Datasets."""

import contextlib
import dataclasses
import importlib.util
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import requests
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError

from reglab.base.errors import UsageError, suggest
from reglab.base.progress import tracked
from reglab.data import originals
from reglab.data.config import EMBEDDED, ORIGINALS, DataConfig
from reglab.data.images import RESIZED
from reglab.data.lazy import Lazy, cached
from reglab.data.source import ARRAYS, Source, check_size
from reglab.tasks import Classification

DOWNLOAD_ERRORS = (OSError, tfds.download.DownloadError, NonMatchingChecksumError)


def load(config: DataConfig) -> Source:
    """One process downloads or prepares a set, while the others wait."""
    folder = Path(config.tfds_dir or tfds.core.utils.file_utils.get_default_data_dir())
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    is_fixed = not os.access(folder, os.W_OK)  # so nothing can be prepared there
    with contextlib.nullcontext() if is_fixed else filelock.FileLock(folder / ".reglab.lock"):
        return _load(config)


def _load(config: DataConfig) -> Source:
    name = str(config.name)
    try:
        builder = tfds.builder(name, data_dir=config.tfds_dir)
    except tfds.core.DatasetNotFoundError as error:
        known = EMBEDDED + ORIGINALS
        raise UsageError(
            f"data.name: TFDS finds no set {name!r}; {suggest(name, known)}"
        ) from error
    except (ValueError, TypeError, AssertionError, ImportError) as error:
        raise UsageError(f"data.name: TFDS cannot open {name!r}: {error}") from error

    has_tensorflow = importlib.util.find_spec("tensorflow") is not None
    random_access = builder.is_prepared() and bool(
        builder.info.available_file_formats() & tfds.core.FileFormat.with_random_access()
    )
    downloads = Path(builder.data_dir_root) / "downloads"
    if name in ORIGINALS and not random_access and not config.image_size:
        return download(name, builder.url_infos, downloads)
    keys = _image_and_label(builder)
    if not random_access and not has_tensorflow:
        raise UsageError(
            f"{name} is not prepared as ArrayRecord files in {builder.data_dir}. Preparing it, or "
            "reading TFRecords, needs TensorFlow: install reglab's `prepare` extra and run again"
        )
    if not random_access:
        importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")  # JAX needs it
    if not builder.is_prepared():
        try:
            _check_network(builder.url_infos or {}, downloads)
            # From the originals, since a ready-made copy may be in another file format.
            own = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(file_format="array_record", download_config=own)
        except (*DOWNLOAD_ERRORS, AssertionError) as error:  # a manual download asserts
            raise _download_failed(name, error) from error
        random_access = True
    return _prepared(builder, keys, random_access, config)


def download(name: str, url_infos: Mapping[str, Any], folder: Path) -> Source:
    """Fetches a set's original files into `folder`, unless there, and verifies their checksums."""
    try:
        _check_network(url_infos, folder)
        manager = tfds.download.DownloadManager(
            download_dir=folder,
            dataset_name=name,
            url_infos=dict(url_infos),
            force_checksums_validation=True,
        )
        # One at a time: after a failure, the others' threads would keep the process alive.
        paths = {info.filename: manager.download(url) for url, info in url_infos.items()}
    except DOWNLOAD_ERRORS as error:
        raise _download_failed(name, error) from error
    contents: dict[str, bytes] = {}
    for file, path in paths.items():
        contents |= originals.unpack(Path(path)) if ".tar" in file else {file: path.read_bytes()}
    return originals.parse(name, contents)


def _check_network(url_infos: Mapping[str, Any], folder: Path) -> None:
    """Fails at once if a file is missing and its host is out of reach. TFDS retries for minutes."""
    sizes = {path.stat().st_size for path in [*folder.glob("*"), *folder.glob("*/*")]}
    for url, info in url_infos.items():
        if url.startswith("http") and info.size not in sizes:
            requests.head(url, timeout=15)
            return


def _download_failed(name: str, error: Exception) -> UsageError:
    return UsageError(
        f"cannot download {name}: {error}\nWithout a network, copy the data here and add "
        "data.path=PATH, where PATH is a folder of IDX files or of images, CIFAR-10's binary "
        "archive, or an .npz file"
    )


def _image_and_label(builder: Any) -> tuple[str, str]:
    features = builder.info.features
    keys = builder.info.supervised_keys or ("image", "label")
    kinds = (tfds.features.Image, tfds.features.ClassLabel)
    if len(keys) != 2 or not all(
        isinstance(key, str) and key in features and isinstance(features[key], kind)
        for key, kind in zip(keys, kinds, strict=True)
    ):
        raise UsageError(f"{builder.name} is not an image-classification set: it has {features}")
    return keys


def _prepared(
    builder: Any, keys: tuple[str, str], random_access: bool, config: DataConfig
) -> Source:
    """A small set is decoded once and cached, since decoding takes longer than training."""
    height, width, channels = builder.info.features[keys[0]].shape
    side = config.image_size or (None if height and width else RESIZED)
    shape, splits = (side or height, side or width, channels or 3), builder.info.splits
    if "train" not in splits:
        raise UsageError(f"{builder.name} has no train split, only {', '.join(splits)}")

    def decode(split: str) -> tuple[Any, Any]:
        examples: Iterable[Any] = (
            builder.as_data_source(split)
            if random_access
            else tfds.as_numpy(builder.as_dataset(split))
        )
        examples = tracked(examples, splits[split].num_examples, f"Reading {builder.name} {split}")
        pairs = [(_resize(e[keys[0]], side), e[keys[1]]) for e in examples if e[keys[1]] >= 0]
        return np.array([image for image, _ in pairs]), np.array([label for _, label in pairs])

    def stream(split: str) -> tuple[Any, Any]:
        records = builder.as_data_source(split)
        labels = builder.as_data_source(split, decoders={keys[0]: tfds.decode.SkipDecoding()})
        rows = np.arange(len(records) * (labels[0][keys[1]] >= 0))
        dtype = np.dtype(builder.info.features[keys[0]].np_dtype)
        x = Lazy(rows, lambda k: _resize(records[int(k)][keys[0]], side), shape, dtype)
        return x, Lazy(rows, lambda k: labels[int(k)][keys[1]], (), np.dtype(int))

    if random_access and config.samples(math.prod(shape) * splits["train"].num_examples):
        task = Classification(tuple(range(builder.info.features[keys[1]].num_classes)))
        return Source(builder.name, **_splits(splits, stream), known=task, is_sampled=True)
    check_size(builder.name, math.prod(shape) * splits.total_num_examples)
    arrays = cached(
        [str(builder.data_dir), side], builder.info.as_json, lambda: _splits(splits, decode)
    )
    return Source(builder.name, **arrays, task="classification")


def _splits(names: Collection[str], read: Callable[[str], tuple[Any, Any]]) -> dict[str, Any]:
    """Tests on the first labelled split of test and validation, or else on a tenth of train."""

    def part(array: Any, mask: np.ndarray) -> Any:
        is_lazy = isinstance(array, Lazy)
        return dataclasses.replace(array, items=array.items[mask]) if is_lazy else array[mask]

    train = read("train")
    for split in ("test", "validation"):
        if split in names and len((test := read(split))[1]):
            break
    else:
        held = np.arange(len(train[0])) % 10 == 0  # TFDS shuffles a set as it prepares it
        train, test = ((part(train[0], mask), part(train[1], mask)) for mask in (~held, held))
    return dict(zip(ARRAYS, (*train, *test), strict=False))


def _resize(image: np.ndarray, side: int | None) -> np.ndarray:
    if side is None:
        return image
    planes = (Image.fromarray(plane).resize((side, side)) for plane in np.moveaxis(image, -1, 0))
    return np.stack([np.asarray(plane) for plane in planes], -1)
