"""Keeps the records of the edits that follow training, each with a checksum."""

from pathlib import Path
from typing import Any

from reglab.base.digest import json_sha256, sha256
from reglab.base.errors import RunError
from reglab.base.home import PROGRAM
from reglab.config.settings import Config
from reglab.evaluation import closing
from reglab.evaluation.steps import Edit, Records
from reglab.run import folders
from reglab.run.checkpoints import Checkpoint, by_path


class Missing(RunError):
    exit_code = 2


def write(folder: Path, files: dict[str, Records], variables: Any) -> None:
    """Seals each record together with the variables that it edits, and removes the other files."""
    trained = sha256(by_path(variables))
    for edit in closing.EDITS:
        records = files.get(edit.file, {})
        sealed = {
            name: r | {"sha256": json_sha256([trained, name, r])} for name, r in records.items()
        }
        if sealed:
            folders.write(folder / edit.file, sealed)
        else:
            (folder / edit.file).unlink(missing_ok=True)


def read(folder: Path, saved: Checkpoint, config: Config) -> list[tuple[type[Edit], Records]]:
    """The edits of a checkpoint's model. A run that has not finished has none."""
    summary = folders.read_json(folder / "summary.json")
    is_current = summary.get("step") == saved.step
    asked = summary.get("closing_settings", {}) if is_current else config.closing_settings()
    # Format 2 had no seal, and only a summary of another step shows that its records are stale.
    needs_seal = saved.record["format"] > 2 or (bool(summary) and not is_current)
    trained, found = sha256(saved.under(saved.chosen)), []
    for edit in closing.EDITS:
        is_asked = edit in closing.asked_by(asked)
        if (is_current and not is_asked) or (saved.step < config.steps and not is_current):
            continue
        records = folders.read_json(folder / edit.file)
        if records and all(_is_sound(trained, *item, needs_seal) for item in records.items()):
            found.append((edit, records))
        elif is_asked:
            raise Missing(
                f"{folder / edit.file} is missing or damaged. This makes it again, without "
                f"training: {PROGRAM} {folder / 'config.yaml'}"
            )
    return found


def _is_sound(trained: str, name: str, record: Any, needs_seal: bool) -> bool:
    if not isinstance(record, dict) or "sha256" not in record:
        return isinstance(record, dict) and not needs_seal
    return record.pop("sha256") == json_sha256([trained, name, record])
