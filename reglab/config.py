"""A run's settings. docs/configs.md describes each key."""

from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from reglab.blocks import AnyBlock, Projection
from reglab.data import DataConfig
from reglab.hosts import HostsConfig
from reglab.model import Precision
from reglab.optimizer import OptimizerConfig
from reglab.schema import Section, UserPath
from reglab.spikes import SpikeConfig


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
        return self

    def with_horizon(self, steps: int) -> Self:
        """This config, with its schedule ending at `steps` unless it has an end of its own."""
        optimizer = self.optimizer.model_copy(update={"horizon": self.optimizer.horizon or steps})
        return self.model_copy(update={"optimizer": optimizer})

    def next_stop(self, step: int) -> int:
        """The first step after `step` at which the host has work to do."""
        intervals = (self.steps_per_call, self.log_every, self.eval_every, self.checkpoint_every)
        return min(self.steps, *(step - step % interval + interval for interval in intervals))

    def is_due(self, step: int, interval: int) -> bool:
        return step % interval == 0 or step == self.steps
