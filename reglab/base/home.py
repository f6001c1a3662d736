"""Where the shipped files and the caches are."""

import os
from pathlib import Path

from reglab.base.errors import UsageError, suggest

# A wheel keeps train.py and configs inside the package; a checkout keeps them beside it.
_PACKAGE = Path(__file__).parent.parent
HOME = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent
PROGRAM = "reglab" if HOME == _PACKAGE else "python train.py"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reglab"


def shipped_configs() -> dict[str, Path]:
    folder = HOME / "configs"
    paths = [*sorted(folder.glob("*.yaml")), *sorted(folder.glob("*/*.yaml"))]
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def find_config(name: str, folder: Path = Path()) -> Path:
    """The file `name` in `folder`, or else the shipped config of that name."""
    path, shipped = folder / Path(name).expanduser(), shipped_configs()
    if path.is_file():
        return path
    if name in shipped:
        return shipped[name]
    raise UsageError(f"there is no config file {path}; for a shipped one, {suggest(name, shipped)}")
