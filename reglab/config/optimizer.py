"""Builds an Optax optimizer, with its schedule, clipping and weight decay, from the config."""

import inspect
from typing import Annotated, Any, Literal, Self

import jax
import optax
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from reglab.base.errors import suggest
from reglab.base.schema import Section

Name = Literal[
    "adabelief", "adadelta", "adagrad", "adam", "adamax", "adamw", "amsgrad", "lamb", "lion",
    "nadam", "nadamw", "radam", "rmsprop", "sgd", "yogi",
]  # fmt: skip


@jax.tree_util.register_static
class OptimizerConfig(Section):
    name: Name = "adamw"
    lr: PositiveFloat = 1e-3
    options: dict[str, bool | float] = Field(default_factory=dict)
    schedule: Literal["constant", "cosine", "linear", "exponential"] = "cosine"
    warmup_steps: NonNegativeInt = 0
    horizon: PositiveInt | None = None
    final_fraction: Annotated[float, Field(ge=0, le=1)] = 0.01
    clip_norm: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        known = [
            name
            for name, argument in self._arguments().items()
            if name != "weight_decay" and (name == "momentum" or _is_number(argument.default))
        ]
        for option in self.options:
            if option not in known:
                raise ValueError(f"{self.name} has no option {option!r}; {suggest(option, known)}")
        if self.schedule == "exponential" and not self.final_fraction:
            raise ValueError("an exponential schedule needs a final_fraction above 0")
        return self

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def learning_rate(self) -> optax.Schedule:
        """A linear warm-up to `lr`, then a decay to `final_fraction` of it at `horizon`."""
        assert self.horizon is not None, "see Config.with_horizon"
        steps, final = max(self.horizon - self.warmup_steps, 1), self.final_fraction
        decay = {
            "constant": optax.constant_schedule(self.lr),
            "cosine": optax.cosine_decay_schedule(self.lr, steps, final),
            "linear": optax.linear_schedule(self.lr, self.lr * final, steps),
            "exponential": optax.exponential_decay(
                self.lr, steps, final, end_value=self.lr * final
            ),
        }[self.schedule]
        # From above 0, so that a run of one step still trains.
        warmup = optax.linear_schedule(
            self.lr / (self.warmup_steps + 1), self.lr, self.warmup_steps
        )
        return optax.join_schedules([warmup, decay], [self.warmup_steps])

    def build(self) -> optax.GradientTransformation:
        """The optimizer. Its weight decay is decoupled, and spares biases and gains."""
        rate, options = self.learning_rate(), dict[str, Any](self.options)
        before = [optax.clip_by_global_norm(self.clip_norm)] if self.clip_norm else []
        after = []
        if "mask" in self._arguments():
            options |= {"weight_decay": self.weight_decay, "mask": _is_matrix}
        elif self.weight_decay:
            decay = optax.inject_hyperparams(optax.add_decayed_weights, static_args="mask")
            after = [decay(lambda step: -self.weight_decay * rate(step), _is_matrix)]
        return optax.chain(*before, getattr(optax, self.name)(rate, **options), *after)

    def _arguments(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(getattr(optax, self.name)).parameters)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _is_matrix(params: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.ndim > 1, params)
