"""What a step after training is."""

import abc
from typing import Any, ClassVar

from reglab.data import Dataset
from reglab.evaluation.scores import Evaluator
from reglab.models.model import Model
from reglab.models.sites import Variables

Records = dict[str, dict[str, Any]]  # as JSON, for each block that an edit changed


class Step(abc.ABC):
    """From a trained model to some figures.

    Attributes:
        keys: a pattern for the dotted config keys that ask for it. They may change after training.
    """

    keys: ClassVar[str]

    def __init__(self, config: Any) -> None:  # a `Config`, which imports this module
        self.config = config

    @abc.abstractmethod
    def check(self, dataset: Dataset) -> None:
        """Refuses, before training, what would fail after it."""

    @abc.abstractmethod
    def figures(self, evaluator: Evaluator, variables: Variables, made: Records) -> dict[str, Any]:
        """For the summary. An edit gets the edited variables, and the records that it `made`."""


class Edit(Step):
    """A step that changes the model too. Checkpoints keep the model from before it.

    Attributes:
        file: where the run keeps its records.
        before: the prefix of the scores from before it.
    """

    file: ClassVar[str]
    before: ClassVar[str]

    @abc.abstractmethod
    def make(self, evaluator: Evaluator, variables: Variables) -> Records: ...

    @staticmethod
    @abc.abstractmethod
    def apply(model: Model, variables: Variables, records: Records) -> Variables: ...
