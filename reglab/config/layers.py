"""Lays changes over a config: a file over its base, and dotted keys over either."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic

from reglab.base.errors import UsageError, suggest
from reglab.base.schema import is_null
from reglab.base.text import brief, warn
from reglab.config.yamltext import CHANGES, POINT
from reglab.data.config import TeacherConfig
from reglab.models.blocks import AnyBlock

Tree = dict[str, Any]
OF_A_PATH = ("path", "test_path", "target", "drop", "categories")


def merge(base: Tree, layer: Tree) -> Tree:
    """A file's keys over those of its base. The dotted ones apply as overrides do."""
    blank = [key for key in ("data", "optimizer") if layer.get(key) is None]  # sets nothing
    nested = {key: value for key, value in layer.items() if "." not in key and key not in blank}
    changes = {key: value for key, value in layer.items() if "." in key}
    if twice := changes.keys() & dict(dotted(nested)).keys():
        raise UsageError(f"{twice.pop()} is set twice in one file, once with dots; keep one")
    tree = _merge(_without_old_path(base, dict(dotted(layer))), nested)
    for group in ("arms", "sweep"):  # null takes out one that the base has
        if isinstance(entries := tree.get(group), dict):
            tree[group] = {
                name: entry
                for name, entry in entries.items()
                if not (is_null(entry) and name in section(base, group))
            }
    return assign(tree, changes)


def assign(tree: Tree, changes: Mapping[str, Any]) -> Tree:
    """A copy of `tree` with a new value at each dotted key."""
    tree = _without_old_path(tree, changes)
    for key, value in changes.items():
        parts = _parts(key)
        if len(parts) == 2 and parts[0] in ("arms", "sweep") and is_null(value):
            if parts[1] not in (entries := section(tree, parts[0])):
                raise UsageError(f"there is no {key} to take out; {suggest(parts[1], entries)}")
            tree = tree | {parts[0]: {k: v for k, v in entries.items() if k != parts[1]}}
        else:
            tree = _replace(_keep_layer(tree, key, value), parts, value, key)
    return tree


def dotted(changes: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A mapping merges key by key, as with a base. One that names a type is a whole new block."""
    for key, value in changes.items():
        if isinstance(value, dict) and value and "type" not in value:
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def check_data(tree: Tree, layer: Mapping[str, Any]) -> None:
    """Speaks up if `layer`, which is part of `tree`, sets a key that the data does not use."""
    given = [key.split(".")[1] for key, _ in dotted(layer) if key.startswith("data.")]
    for key in (key for key in unused_data_keys(tree) if key in given):
        if key not in ("name", tree["data"].get("name")):
            needs = "data.name=teacher" if key == "teacher" else "images"
            raise UsageError(f"data.{key} does nothing for this data; take it out, or give {needs}")
        warn(f"data.path takes the place of data.{key}, which is not used")


def unused_data_keys(tree: Tree) -> list[str]:
    """Those that are set, and mean nothing for the source. Arms may each choose another source."""
    data = {key: value for key, value in section(tree, "data").items() if not is_null(value)}
    source = "path" if "path" in data else str(data.get("name", "")).lower()
    varied = dotted({group: tree.get(group) for group in ("arms", "sweep")})
    if not source or any(key.endswith((".data", ".data.name", ".data.path")) for key, _ in varied):
        return []
    defaults = TeacherConfig().model_dump()
    is_unused = {
        "image_size": source in ("digits", "teacher"),
        "teacher": source != "teacher" and defaults | section(data, "teacher") != defaults,
        "name": source == "path",
    }
    return [key for key in is_unused if key in data and is_unused[key]]


def section(tree: Tree, key: str) -> Tree:
    """The mapping under `key`. Anything else there is reported later."""
    return tree[key] if isinstance(tree.get(key), dict) else {}


def _without_old_path(tree: Tree, changes: Mapping[str, Any]) -> Tree:
    """Or that path would win over the name just given."""
    if is_null(changes.get("data.name")) or "path" not in section(tree, "data"):
        return tree
    kept = {key: value for key, value in tree["data"].items() if key not in OF_A_PATH}
    return tree | {"data": kept}


def _keep_layer(tree: Tree, key: str, value: Any) -> Tree:
    """Taking a block's penalty away leaves its layer as that penalty shaped it."""
    if not (match := re.fullmatch(r"model\.(\d+)\.penalty", key)) or not is_null(value):
        return tree
    # A block that is wrong, or not there, is reported later.
    with contextlib.suppress(LookupError, TypeError, AttributeError, ValueError):
        keys = tree["model"][int(match[1])]
        lowered = keys | {"type": keys["type"].lower()}
        block: Any = pydantic.TypeAdapter(AnyBlock).validate_python(lowered)
        return _replace(tree, ["model", match[1]], keys | block.implied(), key)
    return tree


def _merge(base: Any, changes: Any) -> Any:
    """Mappings merge key by key; a list or a value replaces the base's."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def _parts(key: str) -> list[str]:
    """The steps to `key`. Dots stay in the name of an arm or a point, and in the keys it sets."""
    if match := re.fullmatch(r"(arms)\.(.+?)\.(set|grid|unpruned)(?:\.(.+))?", key):
        return list(filter(None, match.groups()))
    if re.fullmatch(POINT, key.replace("arms", "sweep", 1)):
        return key.split(".", 1)
    if match := re.fullmatch(rf"({CHANGES})\.(.+)", key):
        return [*match[1].split(".", 1), match[2]]
    return key.split(".")


def _replace(node: Any, parts: list[str], value: Any, key: str) -> Any:
    """A copy of `node` with `value` at `parts`."""
    if not parts:
        return value
    head, *rest = parts
    if isinstance(node, list):
        if head not in map(str, range(len(node))):
            raise UsageError(f"{key}: {head!r} must be a position from 0 to {len(node) - 1}")
        index = int(head)
        return [*node[:index], _replace(node[index], rest, value, key), *node[index + 1 :]]
    if is_null(node):
        node = {}
    if isinstance(node, str) and key.endswith(f".penalty.{head}"):
        node = {"preset": node}
    if not isinstance(node, dict):
        raise UsageError(f"{key}: cannot set {head!r} inside the single value {brief(node)}")
    return node | {head: _replace(node.get(head), rest, value, key)}
