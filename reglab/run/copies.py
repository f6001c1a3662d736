"""A run's own copy of the user's files that its config names."""

from pathlib import Path
from typing import Any

from reglab.base import code
from reglab.base.home import local_copy
from reglab.config import layers
from reglab.config.settings import Config


def files(config: Config) -> dict[Path, bytes]:
    """Their contents, by place in the run's folder. Each version has a folder of its own."""
    copies = {}
    for source in filter(code.file_of, config.sources().values()):
        originals = code.load(source).files
        for file, content in originals.items():
            copies[_place(source).parent / file.relative_to(next(iter(originals)).parent)] = content
    return copies


def settings(config: Config) -> dict[str, Any]:
    """The config as JSON, with each file's copy in its place, relative to the run's folder."""
    copies = {
        key: f"{_place(source).as_posix()}:{code.name_of(source)}"
        for key, source in config.sources().items()
        if code.file_of(source)
    }
    return layers.assign(config.model_dump(mode="json"), copies)


def restore(tree: dict[str, Any], folder: Path) -> Config:
    """The config whose `settings` those are, for the folder where it is now. It imports nothing."""
    sources = {f"model.{i}.source": block.get("source") for i, block in enumerate(tree["model"])}
    files = {
        key: str(local_copy(folder / "code").parent / source)
        for key, source in (sources | {"loss": tree.get("loss")}).items()
        if source and code.file_of(source)
    }
    return Config(**layers.assign(tree, files | {"workdir": folder}))


def digests(config: Config) -> dict[str, str]:
    return {key: code.load(source).digest for key, source in config.sources().items()}


def _place(source: str) -> Path:
    loaded = code.load(source)
    return Path("code", loaded.digest, next(iter(loaded.files)).name)
