"""An arm's runs, and the choice of its setting."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from reglab.study.plan import Entry
from reglab.study.trials import Trial
from reglab.tasks import higher_is_better


@dataclasses.dataclass
class Result:
    """The runs of one entry so far.

    Attributes:
        entry: the arm and its grid.
        seeds: all the study's.
        trials: by the position of the setting, and the seed.
        choice: the position of the chosen setting.
    """

    entry: Entry
    seeds: tuple[int, ...]
    trials: dict[tuple[int, int], Trial] = dataclasses.field(default_factory=dict)
    choice: int = 0

    def grid(self, metric: str) -> Float[np.ndarray, "settings seeds"]:
        """NaN marks a run that diverged, lacks the metric or was not made."""
        values = np.full((len(self.entry.settings), len(self.seeds)), np.nan)
        for (setting, seed), trial in self.trials.items():
            values[setting, self.seeds.index(seed)] = trial.metrics.get(metric, np.nan)
        return values

    def values(self, metric: str) -> Float[np.ndarray, " seeds"]:
        return self.grid(metric)[self.choice]

    def chosen(self) -> list[Trial]:
        return [self.trials[self.choice, seed] for seed in self.seeds]

    def metrics(self) -> list[str]:
        return list({name: None for trial in self.trials.values() for name in trial.metrics})

    def choose(self, metric: str, seeds: int) -> None:
        """Takes the best mean over the first `seeds`, among the settings that diverged least."""
        costs = self.grid(metric)[:, :seeds] * (-1 if higher_is_better(metric) else 1)
        self.choice = int(np.lexsort((np.nansum(costs, 1), np.isnan(costs).sum(1)))[0])

    def interpolate(
        self, metric: str, along: str, at: Float[np.ndarray, " seeds"]
    ) -> Float[np.ndarray, " seeds"]:
        """Each seed's `metric` where `along` equals `at`, between settings. NaN outside them."""
        values = np.full(len(at), np.nan)
        for seed, (x, y) in enumerate(zip(self.grid(along).T, self.grid(metric).T, strict=True)):
            if len(order := np.argsort(x + 0 * y)[: np.isfinite(x + y).sum()]):
                values[seed] = np.interp(at[seed], x[order], y[order], np.nan, np.nan)
        return values


Results = Mapping[str, Result]  # by the name of each entry
