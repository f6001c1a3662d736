"""The rules that every section of a config shares."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from reglab.base.errors import suggest

# Unlike Path.expanduser, this leaves a name such as `~backup` alone, and does not raise.
_absolute = pydantic.AfterValidator(lambda path: Path(os.path.expanduser(path)).resolve())  # noqa: PTH111
UserPath = Annotated[Path, _absolute]
Size = Annotated[int, pydantic.Field(gt=0, le=2**24)]  # of one axis of a layer


class Section(pydantic.BaseModel):
    """A frozen group of keys that refuses unknown ones, NaN, and `true` for a number."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, keys: Any) -> Any:
        for key, value in keys.items() if isinstance(keys, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggest(key, cls.model_fields)}")
            if isinstance(value, bool) and cls.model_fields[key].annotation not in (
                bool,
                bool | None,
            ):
                raise ValueError(f"{key} cannot be {str(value).lower()}")
        return keys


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
