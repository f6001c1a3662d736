"""Reads a config from YAML, its bases and the command line's overrides, and writes one back."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pydantic
from ruamel.yaml import YAML, YAMLError

from reglab.base.errors import UsageError, suggest
from reglab.base.home import find_config
from reglab.config.settings import Config

# Taken as they are typed, since `workdir=1e-3` names a folder.
TEXT_KEYS = ("workdir", "data.path", "hosts.coordinator", "hosts.bind")
Tree = dict[str, Any]
S = TypeVar("S", bound=pydantic.BaseModel)


def load(name: str | Path, overrides: Sequence[str] = ()) -> Config:
    """The config in the file or shipped config `name`, after each `dotted.key=value`."""
    return validate(Config, read(name, overrides))


def read(name: str | Path, overrides: Sequence[str] = ()) -> Tree:
    """The same, not yet checked."""
    path = find_config(str(name))
    folder = "runs/studies" if "arms" in (tree := _read(path)) else "runs"
    return assign({"workdir": f"{folder}/{path.stem}"} | tree, _changes(overrides))


def copy(name: str, overrides: Sequence[str], target: Path) -> None:
    """Writes the config to a new file that needs no base."""
    text = dump(assign(_read(find_config(name)), _changes(overrides)))
    try:
        with target.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"--copy needs a new file in a folder that exists: {error}") from error


def override(config: Config, overrides: Sequence[str]) -> Config:
    return validate(Config, assign(config.model_dump(mode="json"), _changes(overrides)))


def assign(tree: Tree, changes: Mapping[str, Any]) -> Tree:
    """A copy of `tree` with a new value at each dotted key."""
    if "data.name" in changes:  # or the old path would win over the name just given
        changes = {"data.path": None, **changes}
    for key, value in changes.items():
        # Inside an arm or a point of a sweep, the rest is itself a dotted key.
        inner = re.fullmatch(r"(arms\.[^.]+\.(?:set|grid)|sweep\.[^.]+)\.(.+)", key)
        parts = [*inner[1].split("."), inner[2]] if inner else key.split(".")
        tree = _replace(tree, parts, value, key)
    return tree


def validate(section: type[S], tree: Tree, source: str = "the config or its overrides") -> S:
    try:
        return section.model_validate(tree)
    except pydantic.ValidationError as error:
        problems = dict.fromkeys(map(_describe, error.errors()))
        raise UsageError("\n  ".join([f"in {source}:", *problems])) from error


def dump(tree: Tree) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.dump(tree, text)
    return text.getvalue()


def _changes(overrides: Sequence[str]) -> Tree:
    changes: Tree = {}
    for assignment in overrides:
        key, _, text = assignment.partition("=")
        if not key or not text:
            raise UsageError(f"an override is written key=value, but got {assignment!r}")
        changes.pop(key, None)  # a repeated key applies in its last place
        changes[key] = text if key in TEXT_KEYS and text != "null" else _parse(text, assignment)
    return changes


def _read(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    chain = (*children, path.resolve())
    if chain[-1] in children:
        raise UsageError(f"base: forms a cycle: {' -> '.join(map(str, chain))}")
    tree = _parse(path, path)
    if not isinstance(tree, dict):
        raise UsageError(f"{path} must hold `key: value` lines")
    if (base := tree.pop("base", None)) is None:
        return tree
    return _merge(_read(find_config(str(base), path.parent), chain), tree)


def _parse(source: Path | str, name: object) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(source)
    except (YAMLError, OSError, ValueError) as error:
        raise UsageError(f"cannot read {name} as YAML: {error}") from error


def _merge(base: Any, changes: Any) -> Any:
    """Mappings merge key by key; a list or a value replaces the base's."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def _replace(node: Any, parts: list[str], value: Any, key: str) -> Any:
    """A copy of `node` with `value` at `parts`. A YAML anchor may share the original."""
    if not parts:
        return value
    head, *rest = parts
    if isinstance(node, list):
        if not head.isdecimal() or (index := int(head)) >= len(node):
            raise UsageError(f"{key}: {head!r} must be a position from 0 to {len(node) - 1}")
        return [*node[:index], _replace(node[index], rest, value, key), *node[index + 1 :]]
    if isinstance(node, str) and key.endswith(f".penalty.{head}"):
        node = {"preset": node}
    if not isinstance(node, dict | None):
        raise UsageError(f"{key}: cannot set {head!r} inside the single value {node!r}")
    node = node or {}
    return node | {head: _replace(node.get(head), rest, value, key)}


def _describe(error: Any) -> str:
    """One of pydantic's errors, under the dotted key that an override would use."""
    location, context = error["loc"], error.get("ctx", {})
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
            problem = f"unknown type {context['tag']!r}; {suggest(context['tag'], types)}"
        case "model_type" | "model_attributes_type":
            problem = f"expected `key: value` pairs, got {error['input']!r}"
        case _:
            problem = f"{error['msg']}, got {error['input']!r}"
    return f"{'.'.join(map(str, location))}: {problem}" if location else problem
