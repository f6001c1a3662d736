"""A run's settings. docs/configs.md describes each key."""

import functools
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Self

import jax
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from reglab.base import code
from reglab.base.errors import UsageError
from reglab.base.schema import Section, UserPath
from reglab.config.hosts import HostsConfig
from reglab.config.optimizer import OptimizerConfig
from reglab.data import DataConfig, Dataset
from reglab.data.augment import Augmentation
from reglab.data.config import Names
from reglab.data.source import example_shape
from reglab.evaluation import closing
from reglab.evaluation.scores import evenly_spaced
from reglab.evaluation.spikes import SpikeConfig
from reglab.evaluation.steps import Step
from reglab.models.blocks import AnyBlock, Module, Place, Polynomial, Projection
from reglab.models.model import Model, Precision
from reglab.tasks import Regression

CANDIDATES = 20  # validations for `keep_best` to choose among, at least, unless eval_every is set


class Config(Section):
    workdir: UserPath
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    steps: Annotated[int, Field(gt=0, lt=2**31)] = 1000
    batch_size: Annotated[int, Field(gt=0, le=2**20)] = 128
    log_every: PositiveInt = 100
    eval_every: PositiveInt = 1000
    checkpoint_every: PositiveInt = 1000
    steps_per_call: Annotated[int, Field(gt=0, le=1000)] = 100
    precision: Precision = "auto"
    data: DataConfig
    model: tuple[AnyBlock, ...]
    optimizer: OptimizerConfig = OptimizerConfig()
    loss: code.Source | None = None
    keep_best: Annotated[str, Field(pattern="^validation_")] | None = None
    init_from: UserPath | None = None
    freeze: Names = ()
    lasso: PositiveFloat | None = None
    find: bool = False
    spikes: SpikeConfig | None = None
    hosts: HostsConfig | None = Field(None, exclude=True)  # where it runs is no part of a run

    @model_validator(mode="after")
    def _check_blocks(self) -> Self:
        if not self.model:
            raise ValueError("model needs at least one block")
        for index, block in enumerate(self.model[:-1]):
            if isinstance(block, Projection) and block.features is None:
                raise ValueError(f"model.{index} needs features; only the last block may omit them")
        return self

    @model_validator(mode="after")
    def _check_solver(self) -> Self:
        if not self.solver:
            return self
        if len(self.model) > 1 or not isinstance(block := self.model[0], Polynomial):
            raise ValueError(f"{self.solver} needs a model of one polynomial block")
        if block.activation != "identity":
            raise ValueError(f"{self.solver} needs a block without an activation")
        for key in ("loss", "keep_best", "init_from", "freeze", "lasso" if self.find else "find"):
            if getattr(self, key):
                raise ValueError(f"{self.solver} solves least squares, so it cannot use {key}")
        if self.find and (block.normalize or block.terms or not block.lower_degrees):
            raise ValueError("find needs normalize: false, lower_degrees: true and terms: null")
        if self.find and any(key.startswith("model.") for key in self.closing_settings()):
            raise ValueError("find chooses its own terms, so nothing may edit them afterwards")
        return self

    @property
    def solver(self) -> str:
        """The key that takes the place of the optimizer, if any."""
        return "find" if self.find else "lasso" if self.lasso else ""

    def resolved(self, dataset: Dataset) -> Self:
        """This config with a value for each `auto` that depends on a block's place."""
        sample, _ = dataset.take(evenly_spaced(dataset.splits["train"], 64))
        is_table = len(example_shape(dataset.input_shape)) <= 1
        place, blocks = Place(False, is_table, self.optimizer.name != "sgd", sample), []
        for block in self.model:
            blocks.append(block.resolved(place))
            place = place._replace(follows_learning=place.follows_learning or block.learns)
        changes: dict[str, Any] = {"model": tuple(blocks)}
        if self.keep_best and "eval_every" not in self.model_fields_set:
            changes["eval_every"] = min(max(self.steps // CANDIDATES, 1), self.eval_every)
        return self.model_copy(update=changes)

    def build_model(self, dataset: Dataset) -> Model:
        """The model for this data, once the settings are known to suit it and the devices."""
        if self.batch_size % (count := jax.device_count()):
            raise UsageError(f"batch_size {self.batch_size} does not divide among {count} devices")
        if self.keep_best and not len(dataset.splits["validation"]):
            raise UsageError("keep_best needs validation data, so raise data.validation")
        if self.solver and not isinstance(dataset.task, Regression):
            raise UsageError(f"{self.solver} needs regression data, but this is {dataset.task}")
        for step in self.closing_steps():
            step.check(dataset)
        self.own_loss()  # this and the next raise now what they would raise later
        Augmentation(self.data.augment, dataset.input_shape)
        blocks = self.resolved(dataset).model
        return Model(blocks, dataset.input_shape, dataset.task, self.precision)

    def own_loss(self) -> Callable | None:
        return _blamed(code.find(self.loss)) if self.loss else None

    def sources(self) -> dict[str, str]:
        """The user's code that the run imports, by dotted key."""
        modules = {i: block for i, block in enumerate(self.model) if isinstance(block, Module)}
        sources = {f"model.{index}.source": block.source for index, block in modules.items()}
        return sources | ({"loss": self.loss} if self.loss else {})

    def dotted(self) -> dict[str, Any]:
        """Every setting, by the key that an override would use."""
        return dict(_flatten(self.model_dump(mode="json")))

    def closing_settings(self) -> dict[str, Any]:
        """Those that act after the last step. Changing one makes the summary again."""
        settings = self.dotted().items()
        return {k: v for k, v in settings if v is not None and closing.KEYS.fullmatch(k)}

    def closing_steps(self) -> list[Step]:
        return [step(self) for step in closing.asked_by(self.closing_settings())]

    @property
    def settling_steps(self) -> int:
        """The first tenth of the run, or of its schedule if that is shorter."""
        return min(self.steps, self.optimizer.horizon or self.steps) // 10

    @property
    def intervals(self) -> tuple[int, ...]:
        return self.steps_per_call, self.log_every, self.eval_every, self.checkpoint_every

    def next_stop(self, step: int) -> int:
        """The first step after `step` at which the host has work to do."""
        return min(self.steps, *(step - step % each + each for each in self.intervals))

    def is_due(self, step: int, interval: int) -> bool:
        return step % interval == 0 or step == self.steps


@functools.cache  # the same function for every run, so that they share their compilations
def _blamed(loss: Callable) -> Callable:
    return code.blaming("loss")(loss)


def _flatten(node: Any, *path: object) -> Iterator[tuple[str, Any]]:
    if not isinstance(node, dict | list):
        yield ".".join(map(str, path)), node
        return
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield from _flatten(child, *path, key)
