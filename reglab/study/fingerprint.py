"""Keeps a study's folder to the trials of one version of the code."""

import hashlib
import importlib.metadata
from collections.abc import Iterable
from pathlib import Path

from reglab.base import code, home
from reglab.base.digest import sha256
from reglab.base.errors import UsageError
from reglab.config.settings import Config
from reglab.run import folders, starting

FILE = "fingerprint.json"
LIBRARIES = ("jax", "flax", "optax")
# These cannot change a trial. A wheel's reglab/train.py is counted as train.py.
LEFT_OUT = ("reglab/study/", "reglab/command/", "reglab/inference.py", "reglab/train.py")


def current() -> dict[str, str]:
    """The digest of each source file that a trial runs, and the version of each library."""
    root = Path(__file__).parents[2]
    paths = (path for name in home.PACKAGES for path in sorted((root / name).rglob("[!.]*.py")))
    sources = {path.relative_to(root).as_posix(): path for path in paths}
    sources = {name: path for name, path in sources.items() if not name.startswith(LEFT_OUT)}
    sources["train.py"] = home.HOME / "train.py"
    versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
    return versions | {name: digest(path) for name, path in sources.items()}


def of_inputs(configs: Iterable[Config]) -> dict[str, str]:
    """The digest of each module and loss that the configs name, and of what they start from."""
    configs = list(configs)
    sources = {source for config in configs for source in config.sources().values()}
    starts = {config.init_from for config in configs if config.init_from}
    digests = {source: code.load(source).digest for source in sources}
    return digests | {str(path): sha256(starting.read(path)) for path in starts}


def check_unchanged(folder: Path, config: Config, inputs: dict[str, str]) -> None:
    """Stops a study whose user edits a file while it runs. `inputs` are from `of_inputs`."""
    for source in config.sources().values():
        if code.load(source).digest != inputs[source]:
            raise _refusal(folder, f"made before a change to {source}")


def digest(path: Path) -> str:
    """Of a source file, whatever its line endings."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def extended(folder: Path, fingerprint: dict[str, str]) -> dict[str, str]:
    """The folder's with `fingerprint` added, or a refusal if its trials came from other code."""
    recorded = {}
    if any(folder.glob("runs/*/*-seed*")):
        if not (recorded := folders.read_json(folder / FILE)):
            raise _refusal(folder, f"with no sound {FILE}, so other code may have made them")
        if changed := [name for name, new in fingerprint.items() if recorded.get(name, new) != new]:
            names = ", ".join(changed[:8]) + f" and {len(changed) - 8} more" * (len(changed) > 8)
            raise _refusal(folder, f"made before a change to {names}")
    return recorded | fingerprint


def _refusal(folder: Path, cause: str) -> UsageError:
    report = folder / "report.md"
    kept = f"Their report is still {report}" if report.exists() else "They are left as they are"
    return UsageError(
        f"{folder} holds trials {cause}. Add workdir=NEW to run the study with this code, "
        f"or go back to the code that made them.\n{kept}"
    )
