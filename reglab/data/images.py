"""Reads images, one folder a class, with or without the splits' folders above those."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from reglab.base.errors import UsageError
from reglab.base.text import brief, warn
from reglab.data.config import DataConfig, Standardize
from reglab.data.lazy import POOL, Lazy, cached
from reglab.data.source import SPLITS, Part, Source, check_size, example_shape

IMAGE = re.compile(r"\.(png|jpe?g|jfif|bmp|gif|webp|tiff?|ppm|pgm)\Z", re.IGNORECASE)
RESIZED = 64  # the side given to images of many sizes, and to those with a side over
LONGEST = 256
INSPECTED = 2048  # images whose headers decide the size, the channels and the depth of all
Shape = tuple[int, ...]


def read(folder: Path, config: DataConfig) -> Source | None:
    """The images in it, if any."""
    parts = _splits(folder)
    if not (files := _listing(parts.pop("train", folder))):
        return None
    if loose := [file for file, label in files.items() if not label]:
        if len(loose) == len(files):
            raise UsageError(f"{folder} has images, but no folder for each class to hold them")
        warn(f"{folder}: not using {len(loose):,} images outside the classes, such as {loose[0]}")
    if config.split == "last":
        raise UsageError(f"{folder} is ordered by class, so data.split cannot be last")
    shape, dtype = _layout([file for file in files if files[file]], config.image_size)
    if config.validation != "auto":
        parts.pop("val", None)
    listings = {"train": files} | {split: _listing(part) for split, part in parts.items()}
    arrays: dict[str, Any] = {}
    for split, listing in listings.items():
        if labelled := [file for file, label in listing.items() if label]:
            arrays[f"x_{split}"] = _images(labelled, shape, dtype)
            arrays[f"y_{split}"] = np.array([listing[file] for file in labelled])
        else:
            warn(f"not using {parts[split]}, which has no folder of images for each class")
    mode: Standardize = "channels" if len(shape) == 3 else "global"
    source = Source(str(folder), **arrays, task="classification", standardize=mode)
    lazy, is_sampled = source.arrays("x"), config.samples(source.x_train.nbytes)
    decoded: dict[str, Any] = {} if is_sampled else {name: _decoded(x) for name, x in lazy.items()}
    paths = [file for x in lazy.values() for file in x.items]
    return dataclasses.replace(source, **decoded, files=paths, is_sampled=is_sampled)


def read_test(folder: Path, like: Shape) -> Part | None:
    """Its test images, or else all, as examples of shape `like`. They need no classes."""
    parts = _splits(folder)
    if not (files := _listing(parts.get("test") or parts.get("val") or parts.get("train", folder))):
        return None
    if len(shape := tuple(example_shape(like))) < 2 or shape[2:] not in ((), (3,)):
        raise UsageError(f"{folder} holds images, but the examples must have shape {like}")
    labels = np.array(list(files.values())) if all(files.values()) else None
    return Part(str(folder), _images(list(files), shape, np.float32), labels)


def _splits(folder: Path) -> dict[str, Path]:
    """A class may be called train too, but it holds no folders."""
    folders = [entry for entry in _visible(folder) if entry.is_dir()]
    parts = {split: Path(entry) for entry in folders if (split := _split_of(entry))}
    if "train" not in parts or not any(entry.is_dir() for entry in _visible(parts["train"])):
        is_below = folders and all("train" in map(_split_of, _visible(f)) for f in folders)
        if is_below or {"train"} < parts.keys():
            raise UsageError(f"{folder}: images go in train/CLASS/ and test/CLASS/, or in CLASS/")
        return {}
    if others := [entry.name for entry in folders if Path(entry) not in parts.values()]:
        warn(f"{folder}: not using {brief(others)}")
    return parts


def _split_of(entry: os.DirEntry) -> str | None:
    word = re.sub("[^a-z]|set|data|images|imgs|seg", "", entry.name.lower())
    return next((split for split in SPLITS if word in SPLITS[split] and entry.is_dir()), None)


def _listing(folder: Path) -> dict[str, str]:
    """The class of each image, which is empty for those outside the classes' folders."""

    def walk(entry: os.DirEntry) -> list[str]:
        return [f for e in _visible(entry) for f in walk(e)] if entry.is_dir() else [entry.path]

    files = {f: entry.name * entry.is_dir() for entry in _visible(folder) for f in walk(entry)}
    images = {file: label for file, label in files.items() if IMAGE.search(file)}
    if images and (strays := [file for file in files if file not in images]):
        warn(f"{folder}: not using {len(strays):,} files that are no images, such as {strays[0]}")
    return images


def _visible(folder: Path | os.DirEntry) -> list[os.DirEntry]:
    with os.scandir(os.fspath(folder)) as entries:
        shown = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    return sorted(shown, key=lambda entry: entry.name)


def _layout(files: list[str], side: int | None) -> tuple[Shape, Any]:
    def header(file: str) -> tuple[Shape, str]:
        with _opened(file) as image:
            is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
            return image.size if is_turned else image.size[::-1], image.mode

    sizes, modes = zip(*POOL.map(header, files[:: 1 + len(files) // INSPECTED]), strict=True)
    if not side and (len(set(sizes)) > 1 or max(sizes[0]) > LONGEST):
        warn(f"the images are resized to {RESIZED}×{RESIZED}; data.image_size sets that side")
        side = RESIZED
    channels = (3,) if "RGB" in map(Image.getmodebase, modes) or "P" in modes else ()
    is_deep = any(mode[0] in "IF" for mode in modes)
    return ((side, side) if side else sizes[0]) + channels, np.float32 if is_deep else np.uint8


def _images(files: list[str], shape: Shape, dtype: Any) -> Lazy:
    return Lazy(files, functools.partial(_decode, shape=shape), shape, np.dtype(dtype))


def _decoded(x: Lazy) -> np.ndarray:
    check_size("the folder of images", x.nbytes)
    versions = [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, x.items)]
    name = [os.path.commonpath(x.items), x.example]
    return cached(name, [x.items, versions], lambda: {"x": x[:]})["x"]


def _decode(file: str, shape: Shape) -> np.ndarray:
    """Upright, and from 0 to 255 at any depth. On grey, neither black nor white drawings vanish."""
    size = shape[1], shape[0]
    with _opened(file) as stored:
        stored.draft(None, (2 * max(shape),) * 2)  # a JPEG decodes faster at a part of its size
        image = ImageOps.exif_transpose(stored)
    if image.mode[0] in "IF":
        unit = 257 if image.mode[0] == "I" else 1
        pixels = np.asarray(image.convert("F").resize(size)) / unit
        return pixels[..., None] if len(shape) == 3 else pixels
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB" if len(shape) == 3 else "L").resize(size))


@contextlib.contextmanager
def _opened(file: str) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            yield image
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise UsageError(f"cannot read the image {file}: {error}") from error
