"""The `data` section of a config."""

import contextlib
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from reglab.base.schema import Section, UserPath, is_null, refuse_grouped
from reglab.base.text import brief

EMBEDDED = ("digits", "teacher")
# Preparing a TFDS set needs TensorFlow. These need no preparing, since their originals are read.
ORIGINALS = ("mnist", "fashion_mnist", "cifar10")
Standardize = Literal["auto", "columns", "channels", "global", "none"]
TaskName = Literal["auto", "classification", "regression"]


class TeacherConfig(Section):
    variables: PositiveInt = 8
    degree: Annotated[int, Field(gt=0, le=64)] = 8
    support: PositiveInt = 2
    terms: PositiveInt = 8
    noise: NonNegativeFloat = 0.2
    train_size: PositiveInt = 500
    test_size: PositiveInt = 4000


class DataConfig(Section):
    name: str | None = None
    path: UserPath | None = None
    task: TaskName = "auto"
    standardize: Standardize = "auto"
    validation: float | Literal["auto"] = "auto"
    tfds_dir: UserPath | None = None
    image_size: PositiveInt | None = None
    teacher: TeacherConfig = TeacherConfig()

    @field_validator("name")
    @classmethod
    def _read_name(cls, name: str | None) -> str | None:
        return name.lower() if name and name.lower() in EMBEDDED + ORIGINALS else name

    @field_validator("validation", mode="wrap")
    @classmethod
    def _read_validation(cls, given: Any, read: Callable[[Any], Any]) -> float | str:
        refuse_grouped("it", given)
        with contextlib.suppress(ValueError):
            share = read(0 if is_null(given) else given)
            if share == "auto" or (share >= 0 and (share < 1 or share.is_integer())):
                return share
        raise ValueError(
            "give auto, a fraction below 1 such as 0.1, or a whole number of examples; "
            f"got {brief(given)}"
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.name and not self.path:
            raise ValueError("give a name, such as digits or mnist, or a path")
        return self
