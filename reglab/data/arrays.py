"""Reads an .npz file or .npy files, whose arrays go by many spellings."""

import itertools
import mmap
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from reglab.base.errors import UsageError
from reglab.base.home import local_path
from reglab.base.text import brief, warn
from reglab.data.config import LARGE, DataConfig
from reglab.data.source import SPLITS, Source, check_size, reading

ROLES = {
    "x": ("x", "images", "inputs", "features", "data", "tokens"),
    "y": ("y", "labels", "targets"),
}
# X_train, trainX and train_images are all x_train, once in lower case and without separators.
SPELLINGS = {word: role for role in ROLES for word in ROLES[role]} | {
    spelling: f"{role}_{split}"
    for role, split in itertools.product(ROLES, SPLITS)
    for first, second in itertools.product(ROLES[role], SPLITS[split])
    for spelling in (first + second, second + first)
}


def holds_arrays(path: Path) -> bool:
    is_file = path.suffix.lower() in (".npz", ".npy")
    return is_file or any(_meaning(name) for name in _neighbours(path))


def read(path: Path, config: DataConfig) -> Source:
    """Its splits, with its validation split if it has one and that is wanted."""
    if path.suffix.lower() == ".npy" and _meaning(path.stem) == "x_train" and not config.target:
        path = path.parent  # which may have the other splits
    names, found = _names(path, config)
    if "x_train" not in found:
        found |= {f"{role}_train": found[role] for role in ROLES if role in found}
    splits = ["train", *(s for s in ("test", "val") if {f"x_{s}", f"y_{s}"} & found.keys())]
    if skips := "val" in splits and config.validation != "auto" and config.task != "tokens":
        splits.remove("val")
    roles = "x" if config.task == "tokens" and "y_train" not in found else "xy"
    wanted = [f"{role}_{split}" for split in splits for role in roles]
    if config.group:
        wanted, found["groups"] = [*wanted, "groups"], [n for n in names if n == config.group]
    chosen = _choose(path, names, found, wanted)
    if unused := [name for name in names if name not in chosen.values()]:
        remark = "; a new run with data.validation=auto validates on those"
        warn(f"{path}: not using {brief(unused)}" + remark * skips)
    arrays: dict[str, Any] = {role: _array(names[name], name) for role, name in chosen.items()}
    if config.group and arrays["groups"].shape != arrays["x_train"].shape[:1]:
        raise UsageError(f"{path}: {config.group} must hold one group for each training example")
    is_sampled = path.suffix.lower() != ".npz" and config.samples(arrays["x_train"].nbytes)
    return Source(str(path), y_train=arrays.pop("y_train", None), **arrays, is_sampled=is_sampled)


def read_test(path: Path, config: DataConfig) -> Source:
    """Its test examples, or else all of them, and their targets if those can be read."""
    names, found = _names(path, config)
    suffix = next((s for s in ("_test", "", "_train") if f"x{s}" in found), "_test")
    x, y = f"x{suffix}", f"y{suffix}"
    chosen = _choose(path, names, found, [x, y] if y in found else [x])
    inputs, targets = _array(names[chosen[x]], chosen[x]), None
    try:
        targets = _array(names[chosen[y]], chosen[y]) if y in chosen else None
    except UsageError as error:  # predictions need no targets
        warn(str(error))
    return Source(str(path), inputs, targets)


def _names(path: Path, config: DataConfig) -> tuple[dict[str, Path], dict[str, list[str]]]:
    """The file of each array by its name, and the names by what they mean."""
    if path.suffix.lower() == ".npy":  # the inputs, whose targets are beside them
        meaning, beside = _meaning(path.stem) or "", _neighbours(path.parent)
        if meaning.startswith("y"):
            raise UsageError(f"{path} holds targets, by its name; give the file of the inputs")
        names = {
            n: file for n, file in beside.items() if meaning and _meaning(n) == f"y{meaning[1:]}"
        }
        if config.target:  # beside them, unless it has a folder
            names = {t: local_path(t) if "/" in t else path.parent / t for t in config.target}
        found = {"x": [path.stem]} | ({"y": list(names)} if names else {})
        return {path.stem: path} | names | {
            n: beside[n] for n in beside.keys() & {config.group}
        }, found
    names = _neighbours(path)
    if not path.is_dir():
        with reading(path), zipfile.ZipFile(path) as archive:
            check_size(path, sum(info.file_size for info in archive.infolist()))
            names = {name.removesuffix(".npy"): path for name in archive.namelist()}
    meanings = filter(None, map(_meaning, names))
    return names, {
        m: [m] if m in names else [n for n in names if _meaning(n) == m] for m in meanings
    }


def _neighbours(folder: Path) -> dict[str, Path]:
    return {file.stem: file for file in sorted(folder.glob("[!.]*.[nN][pP][yY]"))}


def _meaning(name: str) -> str | None:
    return SPELLINGS.get(re.sub(r"[-_. ]", "", name.lower()))


def _choose(
    path: Path, names: dict[str, Path], found: dict[str, list[str]], wanted: list[str]
) -> dict[str, str]:
    if missing := [meaning for meaning in wanted if not found.get(meaning)]:
        if path.suffix.lower() == ".npy" and missing[0] == "y_train":
            raise UsageError(f"name the .npy file of targets beside {path} as data.target")
        raise UsageError(f"{path} lacks {', '.join(missing)}; it holds {', '.join(names):.300}")
    for meaning in wanted:
        if len(matches := found[meaning]) > 1:
            raise UsageError(f"{path}: any of {brief(matches)} could be {meaning}; name one so")
    return {meaning: found[meaning][0] for meaning in wanted}


def _array(file: Path, name: str) -> np.ndarray:
    with reading(f"{name} in {file}"):
        try:
            if file.suffix.lower() != ".npz":
                return _mapped(file)
            with np.lib.npyio.NpzFile(file.open("rb"), own_fid=True) as archive:
                return np.asarray(archive[name])
        except ValueError as error:
            if not re.search("allow_pickle|Python objects", str(error)):
                raise
            raise ValueError(
                "it holds Python objects, and loading those could run code. Save text labels as "
                "y.astype(str), and numbers as x.astype(float)"
            ) from error


def _mapped(file: Path) -> np.ndarray:
    array = np.lib.format.open_memmap(file, "r")
    if array.nbytes > LARGE and array.ndim > 1:  # or each row would bring 128 kB of its neighbours
        array.base.madvise(mmap.MADV_RANDOM)  # type: ignore[union-attr]
    return np.asarray(array)
