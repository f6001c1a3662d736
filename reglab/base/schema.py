"""The rules that every section of a config shares."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePath
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

import pydantic

from reglab.base.errors import UsageError, suggest
from reglab.base.home import user_path
from reglab.base.text import brief

GROUPED = re.compile(r"\+?[1-9]\d{0,2}\.\d{3}")  # 10.000 is ten thousand in much of the world
Size = Annotated[int, pydantic.Field(gt=0, le=2**24)]  # of one axis of a layer


def _absolute(path: Any, refuse: Callable[[Any], Path]) -> Path:
    try:
        return user_path(path) if isinstance(path, str | PurePath) else refuse(path)
    except UsageError as error:  # so that pydantic names the key
        raise ValueError(str(error)) from error


UserPath = Annotated[Path, pydantic.WrapValidator(_absolute), pydantic.PlainSerializer(str)]


class Section(pydantic.BaseModel):
    """A frozen group of keys that refuses unknown ones, NaN, and `true` for a number.

    A choice may be in any case, and `none` stands for null, except under the keys in `names`.
    """

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False)
    names: ClassVar[tuple[str, ...]] = ()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _read_keys(cls, keys: Any) -> Any:
        if not isinstance(keys, Mapping):
            return keys
        return {key: cls._read(key, value) for key, value in keys.items()}

    @classmethod
    def _read(cls, key: str, value: Any) -> Any:
        if key not in cls.model_fields:
            raise ValueError(f"unknown key {brief(key)}; {suggest(key, cls.model_fields)}")
        annotation = cls.model_fields[key].annotation
        if is_null(value) and get_origin(annotation) in (tuple, dict):
            return {} if get_origin(annotation) is dict else ()
        allowed = list(_alternatives(annotation))
        if isinstance(value, bool) and bool not in allowed:
            raise ValueError(f"{key} cannot be {str(value).lower()}")
        if isinstance(value, list):
            return [cls._read_item(key, item) for item in value]
        if int in allowed and float not in allowed:
            refuse_grouped(key, value)
        if is_null(value) and key not in cls.names:
            return "none" if "none" in allowed else None if NoneType in allowed else value
        return value.lower() if isinstance(value, str) and value.lower() in allowed else value

    @classmethod
    def _read_item(cls, key: str, item: Any) -> Any:
        """A block's type is read here, since pydantic needs it to choose the block's class."""
        if isinstance(item, Mapping) and isinstance(item.get("type"), str):
            return {**item, "type": item["type"].lower()}
        return cls._read(key, item)


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.lower() in ("none", "null"))


def refuse_grouped(key: str, count: Any) -> None:
    if isinstance(count, float | str) and GROUPED.fullmatch(text := str(count)):
        raise ValueError(
            f"{key} is {text}, which could be {float(text):g} or {text.replace('.', '')}; "
            "write a whole number without separators"
        )


def _alternatives(annotation: Any) -> Iterator[Any]:
    """The types and the literal values that an annotation is made of."""
    parts = get_args(annotation)
    if not parts:
        yield annotation
    for part in parts[:1] if get_origin(annotation) is Annotated else parts:
        yield from _alternatives(part)


def from_presets(presets: Mapping[str, Any]) -> pydantic.BeforeValidator:
    """Reads a method's spec from a preset's name, or from `{preset: name, option: value, ...}`."""
    fields: dict[str, Any] = {
        field.name: (field.type, None) for field in dataclasses.fields(presets["default"])
    }
    fields["preset"] = (Literal[tuple(presets)], "default")
    options = pydantic.create_model("Penalty", __base__=Section, **fields)

    def read(value: Any) -> Any:
        if value is None or dataclasses.is_dataclass(value):
            return value
        given = options.model_validate({"preset": value} if isinstance(value, str) else value)
        changes = given.model_dump(exclude_unset=True)
        if changes.keys() == fields.keys():  # as in a run's config.yaml
            raise ValueError("every option is set, so preset does nothing; write penalty=PRESET")
        return dataclasses.replace(presets[changes.pop("preset", "default")], **changes)

    return pydantic.BeforeValidator(read)
