"""The `data` section of a config."""

import codecs
import contextlib
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, field_validator

from reglab.base.schema import Section, UserPath, is_null, refuse_grouped
from reglab.base.text import brief

EMBEDDED = ("digits", "teacher")
# Preparing a TFDS set needs TensorFlow. These need no preparing, since their originals are read.
ORIGINALS = ("mnist", "fashion_mnist", "cifar10")
Standardize = Literal["auto", "columns", "channels", "global", "none"]
TaskName = Literal["auto", "classification", "regression", "tokens"]
LARGE = 2**29  # bytes of training inputs, past which a source that can stream does


def as_list(given: Any) -> Any:
    """One item may stand alone, and a number may be a name."""
    items = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [str(item) if type(item) is int else item for item in items]


Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]


class GroupSplit(Section):
    names = ("group",)
    group: str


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
    test_path: UserPath | None = None
    target: Names = ()
    drop: Names = ()
    categories: Names = ()
    encoding: str = "utf-8"
    task: TaskName = "auto"
    standardize: Standardize = "auto"
    validation: float | Literal["auto"] = "auto"
    test: float | Literal["auto"] = "auto"
    split: Literal["random", "last"] | GroupSplit = "random"
    context: Annotated[int, Field(gt=0, le=2**20)] = 128
    vocabulary: PositiveInt | None = None
    stream: bool | Literal["auto"] = "auto"
    sample: PositiveInt | Literal["auto", "all"] = "auto"
    augment: Annotated[tuple[Literal["flip", "crop"], ...], BeforeValidator(as_list)] = ()
    tfds_dir: UserPath | None = None
    image_size: PositiveInt | None = None
    teacher: TeacherConfig = TeacherConfig()

    @property
    def group(self) -> str:
        return self.split.group if isinstance(self.split, GroupSplit) else ""

    def samples(self, size: int) -> bool:
        """Whether a source that can be read in parts, with inputs of that many bytes, is."""
        return size > LARGE if self.sample == "auto" else self.sample != "all"

    @field_validator("encoding")
    @classmethod
    def _read_encoding(cls, name: str) -> str:
        try:
            codecs.lookup(name)
        except LookupError as error:
            raise ValueError(f"{error}; try utf-8, utf-16, cp1252 or latin-1") from error
        return name

    @field_validator("split", mode="wrap")
    @classmethod
    def _read_split(cls, given: Any, read: Callable[[Any], Any]) -> Any:
        with contextlib.suppress(ValueError):
            return read(given)
        raise ValueError(f"give random, last or {{group: COLUMN}}; got {brief(given)}")

    @field_validator("name")
    @classmethod
    def _read_name(cls, name: str | None) -> str | None:
        return name.lower() if name and name.lower() in EMBEDDED + ORIGINALS else name

    @field_validator("validation", "test", mode="wrap")
    @classmethod
    def _read_share(cls, given: Any, read: Callable[[Any], Any]) -> float | str:
        refuse_grouped("it", given)
        with contextlib.suppress(ValueError):
            share = read(0 if is_null(given) else given)
            if share == "auto" or (share >= 0 and (share < 1 or share.is_integer())):
                return share
        raise ValueError(
            "give auto, a fraction below 1 such as 0.1, or a whole number of examples; "
            f"got {brief(given)}"
        )

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if not self.name and not self.path:
            raise ValueError("give a name, such as digits or mnist, or a path")
        if self.path and self.path == self.test_path:
            raise ValueError("test_path is the training data; leave it out to hold out a part")
        if not self.test:
            raise ValueError("test cannot be 0, since a run ends with its test scores")
        return self
