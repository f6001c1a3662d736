"""The `optimizer` section of a config."""

import inspect
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import optax
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from reglab.base.errors import suggest
from reglab.base.schema import Section
from reglab.models.optimizer import Optimizer

Name = Literal[
    "adabelief", "adadelta", "adagrad", "adam", "adamax", "adamw", "amsgrad", "lamb", "lion",
    "nadam", "nadamw", "radam", "rmsprop", "sgd", "yogi",
]  # fmt: skip


class OptimizerConfig(Section):
    name: Name = "adamw"
    lr: PositiveFloat = 1e-3
    options: dict[str, bool | float] = Field(default_factory=dict)
    schedule: Literal["constant", "cosine", "linear", "exponential"] = "cosine"
    warmup_steps: NonNegativeInt = 0
    horizon: Annotated[int, Field(gt=0, lt=2**31)] | None = None
    final_fraction: Annotated[float, Field(ge=0, le=1)] = 0.01
    clip_norm: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        defaults = {name: each.default for name, each in self._arguments().items()}
        defaults.pop("weight_decay", None)
        known = [k for k, v in defaults.items() if k == "momentum" or isinstance(v, int | float)]
        for option in self.options:
            if option not in known:
                raise ValueError(f"{self.name} has no option {option!r}; {suggest(option, known)}")
        if self.schedule == "exponential" and not self.final_fraction:
            raise ValueError("an exponential schedule needs a final_fraction above 0")
        return self

    def warmup_for(self, steps: int) -> int:
        """A warm-up that would fill the whole schedule takes a tenth of it."""
        horizon = self.horizon or steps
        return self.warmup_steps if self.warmup_steps < horizon else horizon // 10

    def planned(self, steps: int, frozen: Sequence[str] = ()) -> Optimizer:
        """The optimizer of a run of `steps` that leaves the `frozen` paths alone."""
        switches = {name: value for name, value in self.options.items() if isinstance(value, bool)}
        decays = self.weight_decay or "mask" in self._arguments()
        return Optimizer(
            self.name,
            self.schedule,
            tuple(switches.items()),
            tuple(frozen),
            lr=self.lr,
            options={name: value for name, value in self.options.items() if name not in switches},
            warmup_steps=self.warmup_for(steps),
            horizon=self.horizon or steps,
            final_fraction=self.final_fraction,
            clip_norm=self.clip_norm,
            weight_decay=self.weight_decay if decays else None,
        )

    def _arguments(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(getattr(optax, self.name)).parameters)
