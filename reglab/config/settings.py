"""A run's settings. docs/configs.md describes each key."""

from typing import Annotated, Self

import jax
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from reglab.base.errors import UsageError
from reglab.base.schema import Section, UserPath
from reglab.config.hosts import HostsConfig
from reglab.config.optimizer import OptimizerConfig
from reglab.data import DataConfig, Dataset
from reglab.evaluation.spikes import SpikeConfig
from reglab.models.blocks import AnyBlock, Projection, prunable
from reglab.models.model import Model, Precision
from reglab.tasks import Regression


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
    lasso: PositiveFloat | None = None
    spikes: SpikeConfig | None = None
    hosts: HostsConfig | None = Field(None, exclude=True)  # where it runs is no part of a run

    @model_validator(mode="after")
    def _check_blocks(self) -> Self:
        if not self.model:
            raise ValueError("model needs at least one block")
        for index, block in enumerate(self.model[:-1]):
            if isinstance(block, Projection) and block.features is None:
                raise ValueError(f"model.{index} needs features; only the last block may omit them")
        if self.spikes and self.spikes.block >= len(self.model):
            raise ValueError(f"spikes.block must be a position from 0 to {len(self.model) - 1}")
        if self.lasso and [block.type for block in self.model] != ["polynomial"]:
            raise ValueError("lasso needs a model of one polynomial block")
        if self.lasso and self.model[0].activation != "identity":
            raise ValueError("lasso needs a block without an activation")
        return self

    def build_model(self, dataset: Dataset) -> Model:
        """The model for this data, once the settings are known to suit it and the devices."""
        if self.batch_size % (count := jax.device_count()):
            raise UsageError(f"batch_size {self.batch_size} does not divide among {count} devices")
        if self.prunes and not len(dataset.splits["validation"]):
            raise UsageError("prune chooses its terms on validation data, so raise data.validation")
        if self.lasso and not isinstance(dataset.task, Regression):
            raise UsageError(f"lasso needs regression data, but this is {dataset.task}")
        return Model(self.model, dataset.inputs, dataset.task.outputs, self.precision)

    def with_horizon(self, steps: int) -> Self:
        """This config, with its schedule ending at `steps` unless it has an end of its own."""
        optimizer = self.optimizer.model_copy(update={"horizon": self.optimizer.horizon or steps})
        return self.model_copy(update={"optimizer": optimizer})

    @property
    def prunes(self) -> bool:
        return bool(prunable(self.model))

    @property
    def settling_steps(self) -> int:
        """The first tenth of the run, as it was first planned."""
        return min(self.steps, self.optimizer.horizon or self.steps) // 10

    def next_stop(self, step: int) -> int:
        """The first step after `step` at which the host has work to do."""
        intervals = (self.steps_per_call, self.log_every, self.eval_every, self.checkpoint_every)
        return min(self.steps, *(step - step % interval + interval for interval in intervals))

    def is_due(self, step: int, interval: int) -> bool:
        return step % interval == 0 or step == self.steps
