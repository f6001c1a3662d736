"""Reads an .npz file or .npy files, whose arrays go by many spellings."""

import itertools
import mmap
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reglab.base.errors import UsageError
from reglab.base.home import local_path
from reglab.base.text import brief, warn
from reglab.data.config import LARGE, DataConfig
from reglab.data.source import SPLITS, Part, Source, blaming, check_size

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
PICKLED = (
    "it holds Python objects, and loading those could run code. Save text labels as "
    "y.astype(str), and numbers as x.astype(float)"
)


class _Contents(NamedTuple):
    """The arrays at a path, not yet read."""

    path: Path
    files: dict[str, Path]  # of each array, by its name
    found: dict[str, list[str]]  # the names that could have each meaning, such as x_train

    def choose(self, wanted: list[str]) -> dict[str, str]:
        """The one name for each of these meanings."""
        if missing := [meaning for meaning in wanted if not self.found.get(meaning)]:
            if _suffix(self.path) == ".npy" and missing[0] == "y_train":
                raise UsageError(f"name the .npy file of targets beside {self.path} as data.target")
            held = ", ".join(self.files)
            raise UsageError(f"{self.path} lacks {', '.join(missing)}; it holds {held:.300}")
        for meaning in wanted:
            if len(names := self.found[meaning]) > 1:
                raise UsageError(
                    f"{self.path}: any of {brief(names)} could be {meaning}; name one so"
                )
        return {meaning: self.found[meaning][0] for meaning in wanted}

    def load(self, name: str) -> np.ndarray:
        file = self.files[name]
        with blaming(f"cannot read {name} in {file}"):
            try:
                if _suffix(file) != ".npz":
                    return _mapped(file)
                with np.lib.npyio.NpzFile(file.open("rb"), own_fid=True) as archive:
                    return np.asarray(archive[name])
            except ValueError as error:
                if re.search("allow_pickle|Python objects", str(error)):
                    raise ValueError(PICKLED) from error
                raise


def holds_arrays(path: Path) -> bool:
    return _suffix(path) in (".npz", ".npy") or any(map(_meaning, _npy_files(path)))


def read(path: Path, config: DataConfig) -> Source:
    """Its splits, with its validation split if it has one and that is wanted."""
    if _suffix(path) == ".npy" and _meaning(path.stem) == "x_train" and not config.target:
        path = path.parent  # which may have the other splits
    contents = _contents(path, config)
    found, remark = contents.found, ""
    if "x_train" not in found:
        found |= {f"{role}_train": found[role] for role in ROLES if role in found}
    splits = [s for s in SPLITS if s == "train" or f"x_{s}" in found or f"y_{s}" in found]
    if "val" in splits and config.validation != "auto" and config.task != "tokens":
        splits.remove("val")
        remark = "; a new run with data.validation=auto validates on those"
    roles = "x" if config.task == "tokens" and "y_train" not in found else "xy"
    wanted = [f"{role}_{split}" for split in splits for role in roles]
    if config.group:
        wanted.append("groups")
        found["groups"] = [name for name in contents.files if name == config.group]
    chosen = contents.choose(wanted)
    if unused := [name for name in contents.files if name not in chosen.values()]:
        warn(f"{path}: not using {brief(unused)}{remark}")
    arrays: dict[str, Any] = {meaning: contents.load(name) for meaning, name in chosen.items()}
    if config.group and arrays["groups"].shape != arrays["x_train"].shape[:1]:
        raise UsageError(f"{path}: {config.group} must hold one group for each training example")
    is_sampled = _suffix(path) != ".npz" and config.samples(arrays["x_train"].nbytes)
    return Source(str(path), **arrays, is_sampled=is_sampled)


def read_test(path: Path, config: DataConfig) -> Part:
    """Its test examples, or else all of them, and their targets if those can be read."""
    contents = _contents(path, config)
    split = next((s for s in ("_test", "", "_train") if f"x{s}" in contents.found), "_test")
    x, y = f"x{split}", f"y{split}"
    chosen = contents.choose([x, y] if y in contents.found else [x])
    inputs, targets = contents.load(chosen[x]), None
    try:
        targets = contents.load(chosen[y]) if y in chosen else None
    except UsageError as error:  # predictions need no targets
        warn(str(error))
    return Part(str(path), inputs, targets)


def _contents(path: Path, config: DataConfig) -> _Contents:
    if _suffix(path) == ".npy":
        return _with_neighbours(path, config)
    if path.is_dir():
        files = _npy_files(path)
    else:
        with blaming(f"cannot read {path}"), zipfile.ZipFile(path) as archive:
            check_size(path, sum(info.file_size for info in archive.infolist()))
            files = {name.removesuffix(".npy"): path for name in archive.namelist()}
    found: dict[str, list[str]] = {}
    for meaning in filter(None, map(_meaning, files)):
        spelled = [name for name in files if _meaning(name) == meaning]
        found[meaning] = [meaning] if meaning in files else spelled
    return _Contents(path, files, found)


def _with_neighbours(inputs: Path, config: DataConfig) -> _Contents:
    """One .npy file of inputs. Its groups are beside it, as are targets named without a folder."""
    meaning, beside = _meaning(inputs.stem) or "", _npy_files(inputs.parent)
    if meaning.startswith("y"):
        raise UsageError(f"{inputs} holds targets, by its name; give the file of the inputs")
    targets = {t: local_path(t) if "/" in t else inputs.parent / t for t in config.target}
    if meaning and not targets:
        targets = {name: beside[name] for name in beside if _meaning(name) == f"y{meaning[1:]}"}
    groups = {name: beside[name] for name in beside if name == config.group}
    found = {"x": [inputs.stem]} | ({"y": list(targets)} if targets else {})
    return _Contents(inputs, {inputs.stem: inputs} | targets | groups, found)


def _npy_files(folder: Path) -> dict[str, Path]:
    return {file.stem: file for file in sorted(folder.glob("[!.]*.npy", case_sensitive=False))}


def _suffix(path: Path) -> str:
    return path.suffix.lower()


def _meaning(name: str) -> str | None:
    return SPELLINGS.get(re.sub(r"[-_. ]", "", name.lower()))


def _mapped(file: Path) -> np.ndarray:
    array = np.lib.format.open_memmap(file, "r")
    if array.nbytes > LARGE and array.ndim > 1:  # or each row would bring 128 kB of its neighbours
        array.base.madvise(mmap.MADV_RANDOM)  # type: ignore[union-attr]
    return np.asarray(array)
