"""Data sets by name, through TensorFlow Datasets."""

import contextlib
import dataclasses
import importlib.util
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping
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
        hint = suggest(name, EMBEDDED + ORIGINALS)
        raise UsageError(f"data.name: TFDS finds no set {name!r}; {hint}") from error
    except (ValueError, TypeError, AssertionError, ImportError) as error:
        raise UsageError(f"data.name: TFDS cannot open {name!r}: {error}") from error

    downloads = Path(builder.data_dir_root) / "downloads"
    random_access = builder.is_prepared() and bool(
        builder.info.available_file_formats() & tfds.core.FileFormat.with_random_access()
    )
    if name in ORIGINALS and not random_access and not config.image_size:
        return download(name, builder.url_infos, downloads)
    keys = _image_and_label(builder)
    if not random_access:
        if not importlib.util.find_spec("tensorflow"):
            raise UsageError(
                f"{name} is not prepared as ArrayRecord files in {builder.data_dir}. Preparing it, "
                "or reading TFRecords, needs TensorFlow: install reglab's `prepare` extra"
            )
        importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")  # JAX needs it
    if not builder.is_prepared():
        with _downloading(name, builder.url_infos or {}, downloads):
            # From the originals, since a ready-made copy may be in another file format.
            own = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(file_format="array_record", download_config=own)
        random_access = True
    return _prepared(builder, keys, random_access, config)


def download(name: str, url_infos: Mapping[str, Any], folder: Path) -> Source:
    """Fetches a set's original files into `folder`, unless there, and verifies their checksums."""
    with _downloading(name, url_infos, folder):
        manager = tfds.download.DownloadManager(
            download_dir=folder,
            dataset_name=name,
            url_infos=dict(url_infos),
            force_checksums_validation=True,
        )
        # One at a time: after a failure, the others' threads would keep the process alive.
        paths = {info.filename: manager.download(url) for url, info in url_infos.items()}
    contents: dict[str, bytes] = {}
    for file, path in paths.items():
        contents |= originals.unpack(Path(path)) if ".tar" in file else {file: path.read_bytes()}
    return originals.parse(name, contents)


@contextlib.contextmanager
def _downloading(name: str, url_infos: Mapping[str, Any], folder: Path) -> Iterator[None]:
    """Fails at once if a file is missing and its host is out of reach. TFDS retries for minutes."""
    try:
        sizes = {path.stat().st_size for path in [*folder.glob("*"), *folder.glob("*/*")]}
        missing = (url for url, info in url_infos.items() if info.size not in sizes)
        if url := next((url for url in missing if url.startswith("http")), None):
            requests.head(url, timeout=15)
        yield
    except (*DOWNLOAD_ERRORS, AssertionError) as error:  # a manual download asserts
        raise UsageError(
            f"cannot download {name}: {error}\nWithout a network, copy the data here and add "
            "data.path=PATH, where PATH is a folder of IDX files or of images, CIFAR-10's binary "
            "archive, or an .npz file"
        ) from error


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
    (image, label), features, splits = keys, builder.info.features, builder.info.splits
    height, width, channels = features[image].shape
    side = config.image_size or (None if height and width else RESIZED)
    shape = (side or height, side or width, channels or 3)
    if "train" not in splits:
        raise UsageError(f"{builder.name} has no train split, only {', '.join(splits)}")

    def decode(split: str) -> tuple[Any, Any]:
        if random_access:
            records = builder.as_data_source(split)
        else:
            records = tfds.as_numpy(builder.as_dataset(split))
        records = tracked(records, splits[split].num_examples, f"Reading {builder.name} {split}")
        pairs = [(_resize(each[image], side), each[label]) for each in records if each[label] >= 0]
        return np.array([x for x, _ in pairs]), np.array([y for _, y in pairs])

    def stream(split: str) -> tuple[Any, Any]:
        records = builder.as_data_source(split)
        labels = builder.as_data_source(split, decoders={image: tfds.decode.SkipDecoding()})
        rows = np.arange(len(records) if labels[0][label] >= 0 else 0)
        dtype = np.dtype(features[image].np_dtype)
        x = Lazy(rows, lambda k: _resize(records[int(k)][image], side), shape, dtype)
        return x, Lazy(rows, lambda k: labels[int(k)][label], (), np.dtype(int))

    if random_access and config.samples(math.prod(shape) * splits["train"].num_examples):
        task = Classification(tuple(range(features[label].num_classes)))
        return Source(builder.name, **_splits(splits, stream), known=task, is_sampled=True)
    check_size(builder.name, math.prod(shape) * splits.total_num_examples)
    name = [str(builder.data_dir), side]
    arrays = cached(name, builder.info.as_json, lambda: _splits(splits, decode))
    return Source(builder.name, **arrays, task="classification")


def _splits(names: Collection[str], read: Callable[[str], tuple[Any, Any]]) -> dict[str, Any]:
    """Tests on the first labelled split of test and validation, or else on a tenth of train."""
    x, y = read("train")
    for x_test, y_test in (read(split) for split in ("test", "validation") if split in names):
        if len(y_test):
            return {"x_train": x, "y_train": y, "x_test": x_test, "y_test": y_test}
    held = np.arange(len(y)) % 10 == 0  # TFDS shuffles a set as it prepares it
    parts = _rows(x, ~held), _rows(y, ~held), _rows(x, held), _rows(y, held)
    return dict(zip(ARRAYS[:4], parts, strict=True))


def _rows(array: Any, mask: np.ndarray) -> Any:
    if isinstance(array, Lazy):
        return dataclasses.replace(array, items=np.asarray(array.items)[mask])
    return array[mask]


def _resize(image: np.ndarray, side: int | None) -> np.ndarray:
    if side is None:
        return image
    planes = (Image.fromarray(plane).resize((side, side)) for plane in np.moveaxis(image, -1, 0))
    return np.stack([np.asarray(plane) for plane in planes], -1)
