"""Reads a config from YAML, its bases and the command line's overrides, and writes one back."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydantic

from reglab.base.errors import UsageError, suggest
from reglab.base.home import find_config, local_path, user_path
from reglab.base.schema import is_null
from reglab.base.text import brief
from reglab.config import layers, yamltext
from reglab.config.layers import Tree
from reglab.config.settings import Config
from reglab.config.yamltext import dump

# The first line of the config.yaml in a run's folder, and in a study's.
RUN_HEADER = "# Every setting of this run, as reglab resolved it.\n"
STUDY_HEADER = "# This study, with its bases and overrides merged in by reglab.\n"


def load(name: str | Path, overrides: Sequence[str] = ()) -> Config:
    """The config in the file or shipped config `name`, after each `dotted.key=value`."""
    return validate(Config, read(name, overrides))


def read(name: str | Path, overrides: Sequence[str] = ()) -> Tree:
    """The same, not yet checked."""
    path = find_config(str(name))
    folder = "runs/studies" if "arms" in (tree := _read(path)) else "runs"
    return _override({"workdir": f"{folder}/{path.stem}"} | tree, overrides)


def copy(name: str, overrides: Sequence[str], target: Path) -> None:
    """Writes the config to a new file that needs no base."""
    tree = _override(_read(find_config(name)), overrides)
    for key in layers.unused_data_keys(tree):
        del tree["data"][key]
    try:
        with local_path(target).open("x", encoding="utf-8") as file:
            file.write(dump(tree))
    except OSError as error:
        raise UsageError(f"--copy needs a new file in a folder that exists: {error}") from error


def override(config: Config, overrides: Sequence[str]) -> Config:
    return validate(Config, _override(config.model_dump(mode="json"), overrides))


def validate[S: pydantic.BaseModel](
    section: type[S], tree: Tree, source: str = "the config or its overrides"
) -> S:
    try:
        return section.model_validate(tree)
    except pydantic.ValidationError as error:
        problems = list(dict.fromkeys(map(_describe, error.errors())))
        raise UsageError("\n  ".join([f"in {source}:", *problems[:10]])) from error


def has_header(path: Path, header: str) -> bool:
    """Whether the file starts with that line, even if an editor has saved it again."""
    return path.read_bytes().decode("utf-8-sig", "replace").split("\n")[0].strip() == header.strip()


def _override(tree: Tree, overrides: Sequence[str]) -> Tree:
    changes: Tree = {}
    for assignment in overrides:
        key, _, text = assignment.partition("=")
        if not key or not text:
            raise UsageError(f"an override is written key=value, but got {brief(assignment)}")
        changes.pop(key, None)  # a repeated key applies in its last place
        changes[key] = yamltext.read_override(key, text)
    layers.check_data(tree := layers.assign(tree, changes), changes)
    return tree


def _read(path: Path, children: tuple[Path, ...] = ()) -> Tree:
    chain = (*children, user_path(path))
    if chain[-1] in children:
        raise UsageError(f"base: forms a cycle: {' -> '.join(map(str, chain))}")
    layer = yamltext.read(path)
    if not isinstance(layer, dict):
        raise UsageError(f"{path} must hold `key: value` lines")
    name = layer.pop("base", None)
    base = {} if is_null(name) else _read(find_config(str(name), path.parent), chain)
    if path.name == "config.yaml" and any(has_header(path, h) for h in (RUN_HEADER, STUDY_HEADER)):
        return layers.merge(base, _as_saved(layer)) | {"workdir": str(user_path(path.parent))}
    layers.check_data(tree := layers.merge(base, layer), layer)
    return tree


def _as_saved(tree: Tree) -> Tree:
    """What the config.yaml of a run or a study means."""
    if isinstance(arms := tree.get("arms"), dict):  # here, null is an arm that was taken out
        tree["arms"] = {name: arm for name, arm in arms.items() if arm is not None}
    is_format_2 = "lasso" in tree and "keep_best" not in tree
    optimizer = layers.section(tree, "optimizer")
    if is_format_2 and optimizer.get("horizon") == tree.get("steps"):
        optimizer["horizon"] = None  # it wrote `steps` where the user had set none
    return tree


def _describe(error: Any) -> str:
    """One of pydantic's errors, under the dotted key that an override would use."""
    location, context, given = error["loc"], error.get("ctx", {}), error["input"]
    if location[:1] == ("model",):
        location = location[:2] + location[3:]  # pydantic puts the block's type after its position
    match error["type"]:
        case "value_error":
            problem = str(context["error"])
        case "missing":
            problem = "this key is required"
        case "union_tag_not_found":
            problem = "a block needs a type"
        case "union_tag_invalid":
            types = context["expected_tags"].replace("'", "").split(", ")
            problem = f"unknown type {brief(context['tag'])}; {suggest(context['tag'], types)}"
        case "model_type" | "model_attributes_type":
            problem = f"expected `key: value` pairs, got {brief(given)}"
        case "int_parsing" | "float_parsing" if re.match(r"[-+]?\d+\W\d", str(given)):
            problem = f"write numbers as 0.5 and 1000, without separators; got {brief(given)}"
        case _:
            problem = f"{error['msg']}, got {brief(given)}"
    return f"{'.'.join(map(str, location)):.200}: {problem:.600}" if location else problem
