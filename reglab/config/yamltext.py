"""Turns YAML into plain values as their writer meant them, and back.

Each value is read knowing its dotted key, so that `workdir: 007` names a folder.
"""

import io
import itertools
import json
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.scanner import ScannerError

from reglab.base.errors import UsageError
from reglab.base.home import inside, local_copy
from reglab.base.schema import GROUPED
from reglab.base.text import brief

MAX_BYTES = 2**19
MAX_VALUES = 20_000  # with each alias written out
MAX_DEPTH = 40

# Inside an arm or a point of a sweep, the rest is itself a dotted key. A name may be like 0.1.
POINT = r"sweep\.[^.]+(?:\.\d[^.]*)*"
CHANGES = rf"arms\..+?\.(?:set|grid)|{POINT}"
_TEXT = (
    r"workdir|base|init_from|loss|keep_best|model(\.\d+)+\.source"
    r"|data\.(name|path|test_path|tfds_dir|target|drop|categories|encoding|split\.group)"
    r"|hosts\.(coordinator|bind)"
    r"|arms\..+\.unpruned|criteria\..+\.(claim|otherwise|arm)"
)
TEXT = re.compile(rf"(({CHANGES})\.)?({_TEXT})(\.\d+)?")
CODE = re.compile(r"(.*\.)?(source|loss)(\.\d+)?")
# A web page spaces YAML with no-break spaces.
PASTED = re.compile(rb"(?m)(?:^|[-:,])(?: |\xc2\xa0)+")


class Grouped(float):
    """A number such as 10.000. It prints as it was typed, so that a count can refuse it."""

    def __repr__(self) -> str:
        return f"{self:.3f}"


def read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    # Values are counted roughly here, since parsing a long file takes many seconds.
    if len(content) > MAX_BYTES or sum(map(content.count, b",[{\n")) > MAX_VALUES:
        limits = f"{MAX_BYTES // 1024} KiB or {MAX_VALUES:,} values"
        raise UsageError(f"{path} is not a config: it holds over {limits}")
    content = PASTED.sub(lambda match: match[0].replace(b"\xc2\xa0", b" "), content)
    return _Reader(str(path), path.parent).parse(content, "")


def read_override(key: str, text: str) -> Any:
    """The value of `key=text`. A path needs no quotes, whatever it holds."""
    reader = _Reader(brief(f"{key}={text}"), Path())
    reader.count(key, text)
    is_list = ".grid." in key or re.search(r"\.(target|drop|categories)=\[", f"{key}={text}")
    if TEXT.fullmatch(key) and not is_list and text != "null":
        return reader.text(key, text)
    return reader.parse(text, key)


def dump(tree: dict[str, Any]) -> str:
    text = io.StringIO()
    YAML().dump(json.loads(json.dumps(tree)), text)  # through JSON, for plain types and no aliases
    return text.getvalue()


class _Reader:
    """Reads the document called `name`, whose Python files are relative to `folder`."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder, self.values = name, folder, 0
        self.yaml = YAML(typ="safe", pure=True)

    def parse(self, content: bytes | str, key: str) -> Any:
        try:
            node = self.yaml.compose(content)
            return node and self.value(node, key)
        except RecursionError:
            raise UsageError(f"{self.name} nests more than {MAX_DEPTH} deep") from None
        except ScannerError as error:
            hint = "Indent with spaces and not tabs, and put a space after each key's colon"
            raise UsageError(f"cannot read {self.name} as YAML: {error!s:.600}\n{hint}") from error
        except (YAMLError, ValueError, KeyError, AssertionError) as error:
            raise UsageError(f"cannot read {self.name} as YAML: {error!s:.600}") from error

    def count(self, key: str, text: str = "") -> None:
        self.values += 1 + (len(key) + len(text)) // 100
        if self.values > MAX_VALUES:
            raise UsageError(f"{self.name} holds over {MAX_VALUES:,} values, counting its aliases")
        if key.count(".") > MAX_DEPTH:
            raise UsageError(f"{self.name} nests more than {MAX_DEPTH} deep")

    def value(self, node: Node, key: str) -> Any:
        self.count(key, node.value if isinstance(node, ScalarNode) else "")
        if isinstance(node, MappingNode):
            return self.mapping(node, key)
        if isinstance(node, SequenceNode):
            _check_commas(node.value)
            return [self.value(item, f"{key}.{index}") for index, item in enumerate(node.value)]
        kind = str(node.tag).rpartition(":")[2]
        is_text = kind != "null" and (TEXT.fullmatch(key) or len(node.value) > 100)
        if is_text or kind in ("str", "timestamp", "binary", "value"):
            return self.text(key, node.value)
        if GROUPED.fullmatch(node.value) and ".options." not in key:
            return Grouped(node.value)
        return self.yaml.constructor.construct_object(node)

    def mapping(self, node: MappingNode, key: str) -> dict[str, Any]:
        """Every key is text, so an arm may be called 64."""
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for (_, before), (name, child) in itertools.pairwise(node.value):
            if child.value == "" and _is_split_number(before, name):
                raise _commas(before, name)
        for name, child in node.value:
            line = f"line {name.start_mark.line + 1}"
            if not isinstance(name, ScalarNode):
                raise ValueError(f"{line} has a list or a mapping in place of a key")
            if ":" in name.value and child.value == "":
                raise ValueError(f"{line} needs a space after the colon in {brief(name.value)}")
            if name.value in own:
                raise ValueError(f'{line} has the duplicate key "{name.value}"')
            if name.value != "<<":
                own[name.value] = self.value(child, f"{key}.{name.value}".removeprefix("."))
                continue
            for other in child.value if isinstance(child, SequenceNode) else [child]:
                if not isinstance(other, MappingNode):
                    raise ValueError(f"{line} has a << that is not followed by mappings")
                merged = self.value(other, key) | merged
        return merged | own

    def text(self, key: str, text: str) -> str:
        file, _, name = text.rpartition(":")
        if CODE.fullmatch(key) and file.endswith(".py"):
            path = inside(self.folder, file)
            folder = local_copy(path.parent / "**/*.py").parents[1]  # of a bucket, only the code
            return f"{(folder / path.name).resolve()}:{name}"
        return text


def _check_commas(items: list[Node]) -> None:
    """Refuses [0,1, 0,5] and [1,000], in which a comma may be part of a number, and not [1,2,4]."""
    pairs = list(itertools.pairwise(items))
    tight = [_is_split_number(*pair) for pair in pairs]
    is_paired = not any(map(all, itertools.pairwise(tight)))
    is_spaced = any(b.start_mark.index - a.end_mark.index > 1 for a, b in pairs)
    for before, after in itertools.compress(pairs, tight):
        if (is_spaced and is_paired) or re.match(r"0\d", after.value):
            raise _commas(before, after)


def _is_split_number(before: Node, after: Node) -> bool:
    if not all(isinstance(node, ScalarNode) and not node.style for node in (before, after)):
        return False
    is_adjacent = after.start_mark.index - before.end_mark.index == 1
    joined = f"{before.value},{after.value}"
    return is_adjacent and bool(re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", joined))


def _commas(before: Node, after: Node) -> ValueError:
    return ValueError(
        f"{before.value},{after.value} on line {before.start_mark.line + 1} could be one number or "
        "two. Write numbers as 0.5 and 1000, and put a space after a comma that parts two"
    )
