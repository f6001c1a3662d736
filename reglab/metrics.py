"""Gathers each step's metrics into rows."""

import dataclasses
import statistics

import numpy as np
from jaxtyping import Float

from reglab.errors import RunError

Steps = dict[str, Float[np.ndarray, " steps"]]
Row = dict[str, float]
TIMED_CALLS = 1000


@dataclasses.dataclass
class Tally:
    """What the host has gathered since the last row. A checkpoint keeps it."""

    steps: int = 0
    sums: Row = dataclasses.field(default_factory=dict)
    step_times: list[float] = dataclasses.field(default_factory=list)

    def add(self, metrics: Steps, seconds: float) -> None:
        count = len(metrics["loss"])
        self.steps += count
        self.step_times = [*self.step_times, seconds / count][-TIMED_CALLS:]
        for name, values in metrics.items():
            self.sums[name] = self.sums.get(name, 0.0) + float(values.sum(dtype=np.float64))

    def pop_means(self) -> Row:
        means = {name: total / self.steps for name, total in self.sums.items()}
        self.steps, self.sums = 0, {}
        return means

    def step_ms(self) -> float:
        return 1000 * statistics.median(self.step_times)


def check_finite(metrics: Steps, start: int) -> None:
    """Stops the run at the first step with a non-finite term. The metrics follow step `start`."""
    penalties = (name for name in metrics if name.endswith("/penalty"))
    terms = ["task_loss", *penalties, "loss", "grad_norm", "param_norm"]
    is_finite = np.isfinite(np.stack([metrics[name] for name in terms], axis=1))
    for offset, term in np.argwhere(~is_finite)[:1]:
        raise RunError(
            f"{terms[term]} is {metrics[terms[term]][offset]} at step {start + offset + 1}; "
            "earlier checkpoints are kept. A lower optimizer.lr or an optimizer.clip_norm may help"
        )
