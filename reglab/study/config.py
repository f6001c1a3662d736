"""The keys that make a config a study. docs/studies.md describes each."""

import itertools
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from reglab.base.schema import Section, is_null
from reglab.config.layers import dotted

Name = Annotated[str, Field(pattern=r"^[\w+-][\w.+-]*$", max_length=64)]  # safe as a folder's name
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Changes = dict[str, Any]  # a value for each dotted key


class Arm(Section):
    names = ("unpruned",)

    set: Changes = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    unpruned: Name | None = None

    @field_validator("set", "grid", mode="before")
    @classmethod
    def _with_dots(cls, changes: Any) -> Any:
        return dict(dotted(changes)) if isinstance(changes, dict) else changes

    def settings(self) -> list[Changes]:
        """Every combination of the grid's values."""
        combinations = itertools.product(*self.grid.values())
        return [dict(zip(self.grid, values, strict=True)) for values in combinations]


class Comparison(Section):
    """That `arm`'s `metric` is below, or above, another arm's or a number."""

    names = ("below", "above")

    metric: str
    arm: str
    below: str | float | None = None
    above: str | float | None = None
    factor: PositiveFloat | None = None
    margin: NonNegativeFloat = 0.0
    worst: bool = False
    at_equal: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.below is None) == (self.above is None):
            raise ValueError("give one of below and above")
        if self.factor and self.margin:
            raise ValueError("give factor or margin, and not both")
        if self.at_equal and not isinstance(self.against, str):
            raise ValueError("at_equal compares two arms")
        return self

    @property
    def against(self) -> Any:
        return self.above if self.below is None else self.below


class Criterion(Section):
    claim: str
    all: tuple[Comparison, ...] = ()
    any: tuple[Comparison, ...] = ()
    otherwise: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.all and not self.any:
            raise ValueError("list comparisons under all, any or both")
        return self


class StudyConfig(Section):
    seeds: (
        Annotated[int, Field(gt=0, le=10_000)] | Annotated[tuple[Seed, ...], Field(min_length=1)]
    ) = 5
    tuning_seeds: PositiveInt | None = None
    select: Annotated[str, Field(pattern="^validation_")] = "validation_loss"
    arms: dict[Name, Arm]
    sweep: dict[Name, Changes] = Field(default_factory=dict)
    criteria: tuple[Criterion, ...] = ()
    metrics: tuple[str, ...] = ("test_loss", "test_accuracy", "test_mse")

    @field_validator("arms", "sweep", mode="before")
    @classmethod
    def _fill_blanks(cls, entries: Any) -> Any:
        """An arm or a point with nothing under its name changes nothing."""
        if not isinstance(entries, dict):
            return entries
        return {name: {} if is_null(entry) else entry for name, entry in entries.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.arms:
            raise ValueError("arms needs at least one arm")
        if isinstance(self.seeds, tuple) and len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds lists a seed twice")
        names = [*self.arms, *(arm.unpruned for arm in self.arms.values() if arm.unpruned)]
        if len(set(names)) < len(names):
            raise ValueError("an arm's unpruned name is that of another arm")
        if len(set(map(str.casefold, self.arms))) < len(self.arms):
            raise ValueError("rename an arm: two differ only in case, and may share a folder")
        return self
