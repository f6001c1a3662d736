"""The command line. It imports nothing heavy, so that `--help` answers at once."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from reglab.errors import UsageError, suggest

# A wheel keeps train.py and configs inside the package; a checkout keeps them beside it.
_PACKAGE = Path(__file__).parent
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


def parse(argv: Sequence[str] | None = None) -> argparse.Namespace:
    listing = "\n".join(
        f"  {name:<24}{path.read_text('utf-8').splitlines()[0].lstrip('# ')}"
        for name, path in shipped_configs().items()
    )
    parser = argparse.ArgumentParser(
        PROGRAM,
        description="Train the model, or run the study, that CONFIG describes. "
        "The same command resumes it.",
        epilog=f"shipped configs:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("config", metavar="CONFIG", help="a YAML file, or a shipped config's name")
    parser.add_argument(
        "overrides",
        metavar="key=value",
        nargs="*",
        default=[],
        help="such as steps=2000, data.path=mnist/ or model.1.weight=0",
    )
    parser.add_argument(
        "--copy",
        metavar="FILE",
        type=Path,
        help="write CONFIG, with its bases and overrides merged in, to a new file to edit",
    )
    parser.add_argument(
        "--evaluate",
        action="store_true",
        help="take CONFIG as a run folder, and score its model on the test data, or on data.path",
    )
    parser.add_argument(
        "--predictions",
        metavar="FILE",
        type=Path,
        help="as --evaluate, and also write the predictions to a new .csv or .npy file",
    )
    return parser.parse_intermixed_args(argv)
