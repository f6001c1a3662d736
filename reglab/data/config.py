"""The `data` section of a config."""

from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveInt, model_validator

from reglab.base.schema import Section, UserPath

Standardize = Literal["auto", "columns", "channels", "global", "none"]
TaskName = Literal["auto", "classification", "regression"]


class TeacherConfig(Section):
    variables: PositiveInt = 8
    degree: PositiveInt = 8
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
    validation: NonNegativeFloat = 0.1
    tfds_dir: UserPath | None = None
    image_size: PositiveInt | None = None
    teacher: TeacherConfig = TeacherConfig()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.name and not self.path:
            raise ValueError("give a name, such as digits or mnist, or a path")
        if self.validation > 1 and not self.validation.is_integer():
            raise ValueError("validation must be a fraction below 1, or a whole number of examples")
        return self
