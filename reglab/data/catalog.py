"""Data sets by name, through TensorFlow Datasets."""

import hashlib
import importlib.util
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import requests
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError

from reglab.base.errors import UsageError, suggest
from reglab.base.home import cache_folder
from reglab.data import files
from reglab.data.config import EMBEDDED, ORIGINALS, DataConfig
from reglab.data.source import ARRAYS, Source, check_size

DOWNLOAD_ERRORS = (OSError, tfds.download.DownloadError, NonMatchingChecksumError)
RESIZED = 64  # the side given to images of many sizes


def load(config: DataConfig) -> Source:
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
    if not builder.is_prepared():
        try:
            _check_network(builder.url_infos or {}, downloads)
            # From the originals, since a ready-made copy may be in another file format.
            originals = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(file_format="array_record", download_config=originals)
        except (*DOWNLOAD_ERRORS, AssertionError) as error:  # a manual download asserts
            raise _download_failed(name, error) from error
        random_access = True
    return _cached(builder, keys, random_access, config.image_size)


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
        contents |= files.unpack(Path(path)) if ".tar" in file else {file: path.read_bytes()}
    return files.parse(name, contents)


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
        "data.path=PATH, where PATH is a folder of IDX files, CIFAR-10's binary archive, or an "
        ".npz file with x_train, y_train, x_test and y_test"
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


def _cached(builder: Any, keys: tuple[str, str], random_access: bool, side: int | None) -> Source:
    """Decodes a prepared set once, and keeps its arrays: decoding takes longer than training."""
    if side is None and None in builder.info.features[keys[0]].shape[:2]:
        side = RESIZED
    height, width, channels = builder.info.features[keys[0]].shape
    pixels = side**2 if side else height * width
    check_size(builder.name, pixels * (channels or 3) * builder.info.splits.total_num_examples)
    identity = hashlib.sha256(f"{builder.data_dir}{builder.info.as_json}{side}".encode())
    folder = cache_folder()
    cache = folder / f"{builder.name}-{identity.hexdigest()[:16]}.npz"
    if not cache.exists():
        arrays: dict[str, Any] = dict(
            zip(ARRAYS, _splits(builder, keys, random_access, side), strict=True)
        )
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(partial := cache.with_suffix(f".{os.getpid()}.npz"), **arrays)
        partial.replace(cache)
    with np.load(cache) as arrays:
        return Source(builder.name, **arrays, task="classification")


def _splits(
    builder: Any, keys: tuple[str, str], random_access: bool, side: int | None
) -> tuple[np.ndarray, ...]:
    """Tests on the first labelled split of test and validation, or else on a tenth of train."""

    def decode(split: str) -> tuple[np.ndarray, np.ndarray]:
        examples: Iterable[Any] = (
            builder.as_data_source(split)
            if random_access
            else tfds.as_numpy(builder.as_dataset(split))
        )
        pairs = [(_resize(e[keys[0]], side), e[keys[1]]) for e in examples if e[keys[1]] >= 0]
        return np.array([image for image, _ in pairs]), np.array([label for _, label in pairs])

    splits = builder.info.splits
    if "train" not in splits:
        raise UsageError(f"{builder.name} has no train split, only {', '.join(splits)}")
    x, y = decode("train")
    for split in ("test", "validation"):
        if split in splits and len((test := decode(split))[1]):
            return x, y, *test
    held = np.arange(len(x)) % 10 == 0  # TFDS shuffles a set as it prepares it
    return x[~held], y[~held], x[held], y[held]


def _resize(image: np.ndarray, side: int | None) -> np.ndarray:
    if side is None:
        return image
    planes = (Image.fromarray(plane).resize((side, side)) for plane in np.moveaxis(image, -1, 0))
    return np.stack([np.asarray(plane) for plane in planes], -1)
