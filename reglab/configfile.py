"""Reads a config from YAML, its bases and the command line's overrides, and writes one back."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydantic
from ruamel.yaml import YAML, YAMLError

from reglab.cli import find_config
from reglab.config import Config
from reglab.errors import UsageError, suggest

TEXT_KEYS = (
    "workdir",
    "data.path",
    "hosts.coordinator",
    "hosts.bind",
)  # `workdir=1e-3` names a folder


def load(name: str | Path, overrides: Sequence[str] = ()) -> Config:
    """The config in the file or shipped config `name`, after each `dotted.key=value`."""
    path = find_config(str(name))
    return _validate({"workdir": f"runs/{path.stem}"} | _read(path), overrides, path)


def override(config: Config, overrides: Sequence[str]) -> Config:
    return _validate(config.model_dump(mode="json"), overrides, "the run's config")


def dump(config: Config) -> str:
    """YAML that spells out every key, and loads as the same config."""
    yaml, text = YAML(), io.StringIO()
    yaml.dump(config.model_dump(mode="json"), text)
    return text.getvalue()


def _validate(tree: dict[str, Any], overrides: Sequence[str], source: object) -> Config:
    for assignment in overrides:
        key, _, text = assignment.partition("=")
        if not key or not text:
            raise UsageError(f"an override is written key=value, but got {assignment!r}")
        value = text if key in TEXT_KEYS and text != "null" else _parse(text, assignment)
        tree = _replace(tree, key.split("."), value, key)
        if key == "data.name" and not any(o.startswith("data.path=") for o in overrides):
            tree["data"] |= {"path": None}  # or the file's path would win over the name just typed
    try:
        return Config.model_validate(tree)
    except pydantic.ValidationError as error:
        problems = dict.fromkeys(map(_describe, error.errors()))
        raise UsageError("\n  ".join([f"in {source} or its overrides:", *problems])) from error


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
