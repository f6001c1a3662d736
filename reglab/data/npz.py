"""Reads an .npz file, whose arrays go by many spellings."""

import itertools
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reglab.base.errors import UsageError
from reglab.base.text import brief, warn
from reglab.data.source import ARRAYS, VALIDATION, Source, check_size, reading

ROLES = {"x": ("x", "images", "inputs", "features", "data"), "y": ("y", "labels", "targets")}
SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
# X_train, trainX and train_images are all x_train, once in lower case and without separators.
SPELLINGS = {
    spelling: f"{role}_{split}"
    for role, split in itertools.product(ROLES, SPLITS)
    for first, second in itertools.product(ROLES[role], SPLITS[split])
    for spelling in (first + second, second + first)
}


def read(path: Path, *, own_validation: bool) -> Source:
    """The file's splits, with its validation split if it has one and that is wanted."""
    names = _names(path)
    has_validation = any(_meaning(name) in VALIDATION for name in names)
    wanted = ARRAYS + VALIDATION if has_validation and own_validation else ARRAYS
    found = _find(path, names, wanted)
    if unused := [name for name in names if name not in found.values()]:
        remark = "; a new run with data.validation=auto validates on those"
        warn(f"{path}: not using {brief(unused)}" + remark * (has_validation and wanted == ARRAYS))
    arrays = {meaning: _array(path, name) for meaning, name in found.items()}
    return Source(str(path), **arrays)  # type: ignore[arg-type]


def read_test(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """`x_test`, and `y_test` if it is there."""
    names = _names(path)
    has_targets = "y_test" in map(_meaning, names)
    found = _find(path, names, ["x_test", "y_test"] if has_targets else ["x_test"])
    x = _array(path, found["x_test"])
    try:
        return x, _array(path, found["y_test"]) if has_targets else None
    except UsageError as error:  # predictions need no targets
        warn(str(error))
        return x, None


def _names(path: Path) -> list[str]:
    with reading(path), zipfile.ZipFile(path) as archive:
        check_size(path, sum(info.file_size for info in archive.infolist()))
        return [name.removesuffix(".npy") for name in archive.namelist()]


def _meaning(name: str) -> str | None:
    return SPELLINGS.get(re.sub(r"[-_. ]", "", name.lower()))


def _find(path: Path, names: list[str], wanted: Sequence[str]) -> dict[str, str]:
    """The file's name for each array that is wanted."""
    found = {
        meaning: [meaning] if meaning in names else [n for n in names if _meaning(n) == meaning]
        for meaning in wanted
    }
    if missing := [meaning for meaning in wanted if not found[meaning]]:
        raise UsageError(f"{path} lacks {', '.join(missing)}; it holds {', '.join(names):.300}")
    for meaning, matches in found.items():
        if len(matches) > 1:
            raise UsageError(f"{path}: any of {brief(matches)} could be {meaning}; name one so")
    return {meaning: matches[0] for meaning, matches in found.items()}


def _array(path: Path, name: str) -> np.ndarray:
    with (
        reading(f"{name} in {path}"),
        np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as archive,
    ):
        try:
            return np.asarray(archive[name])
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise ValueError(
                "it holds Python objects, and loading those could run code. Save text labels as "
                "y.astype(str), and numbers as x.astype(float)"
            ) from error
