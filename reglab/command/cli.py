"""The command line. It imports nothing heavy, so that `--help` answers at once."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from reglab.base.home import PROGRAM, shipped_configs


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
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="let --evaluate import the Python files or packages that the run names",
    )
    return parser.parse_intermixed_args(argv)
