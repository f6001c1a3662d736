"""Where the shipped files, the caches and the user's paths are."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

from reglab.base.errors import UsageError, suggest

# A wheel keeps train.py and configs inside the package; a checkout keeps them beside it.
_PACKAGE = Path(__file__).parent.parent
HOME = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent
PACKAGES = ("reglab", "bhreg", "frames", "poissonrf")
PROGRAM = "reglab" if HOME == _PACKAGE else "python train.py"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reglab"


def shipped_configs() -> dict[str, Path]:
    folder = HOME / "configs"
    paths = [*sorted(folder.glob("*.yaml")), *sorted(folder.glob("*/*.yaml"))]
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def find_config(name: str, folder: Path = Path()) -> Path:
    """The file `name` in `folder`, or else the shipped config of that name."""
    path = user_path(name) if is_bucket(name) else inside(folder, name)
    with contextlib.suppress(OSError):  # a name that is too long
        if path.is_file():
            return path
    shipped = shipped_configs()
    if name.lower() in shipped:
        return shipped[name.lower()]
    raise UsageError(
        f"there is no config file {path!s:.300}; for a shipped one, {suggest(name, shipped)}"
    )


def local_path(name: str | Path) -> Path:
    """The path that a user typed. A URL is refused, since it would name a folder such as `gs:`."""
    if scheme := re.match(r"(\w[\w+.-]+):/", str(name)):  # one slash, as a Path drops the other
        raise UsageError(
            f"{name!s:.300} is a URL, and {scheme[1]:.20}:// is not supported here; "
            "give a local or mounted path. Runs and data may also be in gs://BUCKET/"
        )
    # Unlike Path.expanduser, this leaves a name such as `~backup` alone, and does not raise.
    return Path(os.path.expanduser(name))  # noqa: PTH111


def inside(folder: Path, name: str) -> Path:
    """An absolute `name` stays as it is, which a bucket's own `/` does not see to."""
    return path if (path := local_path(name)).is_absolute() else folder / path


def is_bucket(path: object) -> bool:
    return str(path).startswith("gs://")


def user_path(name: Any) -> Path:
    """An absolute path. That of a bucket is Orbax's kind, which has pathlib's methods."""
    if not is_bucket(name):
        return local_path(name).resolve()
    from reglab.base import buckets  # its imports would slow down every local run

    return buckets.path(str(name))


def local_copy(path: Path) -> Path:
    """A local path as it is, or the cache's copy of a bucket's file, folder or glob."""
    if not is_bucket(path):
        return path
    from reglab.base import buckets

    return buckets.download(str(path), cache_folder() / "buckets")
