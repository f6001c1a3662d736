"""Gathers each step's metrics into rows."""

import dataclasses
import statistics

import numpy as np
from jaxtyping import Float

from reglab.base.errors import Diverged
from reglab.base.scores import Row

Steps = dict[str, Float[np.ndarray, " steps"]]
TIMED_CALLS = 1000
BIN_RATIO = 1.005  # between the edges of a bin of gradient norms


@dataclasses.dataclass
class Tally:
    """What the host has gathered. A checkpoint keeps it, and its size does not grow with the run.

    Attributes:
        steps, sums: of the metrics since the last row.
        step_times: of the latest calls.
        norms: for each logarithmic bin of gradient norms, their count, sum and sum of squares.
    """

    steps: int = 0
    sums: Row = dataclasses.field(default_factory=dict)
    step_times: list[float] = dataclasses.field(default_factory=list)
    norms: dict[str, list[float]] = dataclasses.field(default_factory=dict)

    def add(self, metrics: Steps, seconds: float, unsettled: int = 0) -> None:
        """The first `unsettled` steps stay out of `norms`, which their steep fall would swamp."""
        self.steps += len(metrics["loss"])
        self.step_times = [*self.step_times, seconds / len(metrics["loss"])][-TIMED_CALLS:]
        for name, values in metrics.items():
            self.sums[name] = self.sums.get(name, 0.0) + float(values.sum(dtype=np.float64))
        self.sums["param_norm"] = float(metrics["param_norm"][-1])  # a row keeps the latest
        norms = metrics["grad_norm"][max(unsettled, 0) :].astype(np.float64)
        bins = np.floor(np.log(norms + 1e-30) / np.log(BIN_RATIO))
        for name, norm in zip(map(str, bins.tolist()), norms.tolist(), strict=True):
            count, total, squares = self.norms.get(name, [0.0, 0.0, 0.0])
            self.norms[name] = [count + 1, total + norm, squares + norm**2]

    def pop_means(self) -> Row:
        means = {name: total / self.steps for name, total in self.sums.items()}
        means["param_norm"] = self.sums["param_norm"]
        self.steps, self.sums = 0, {}
        return means

    def summary(self) -> Row:
        """The step time, and the spread of the gradient's norm."""
        if not self.norms:
            return {}
        counts, totals, squares = np.array([self.norms[b] for b in sorted(self.norms, key=float)]).T
        tail = np.searchsorted(counts.cumsum(), 0.99 * counts.sum())
        variance = squares.sum() / counts.sum() - (totals.sum() / counts.sum()) ** 2
        return {
            "step_ms": 1000 * statistics.median(self.step_times),
            "grad_norm_variance": max(float(variance), 0.0),
            "grad_norm_p99": float(totals[tail] / counts[tail]),
        }


def check_finite(metrics: Steps, start: int) -> None:
    """Stops the run at the first step with a non-finite term. The metrics follow step `start`."""
    penalties = (name for name in metrics if name.endswith("/penalty"))
    terms = ["task_loss", *penalties, "loss", "grad_norm", "param_norm"]
    is_finite = np.isfinite(np.stack([metrics[name] for name in terms], axis=1))
    for offset, term in np.argwhere(~is_finite)[:1]:
        raise Diverged(
            f"{terms[term]} is {metrics[terms[term]][offset]} at step {start + offset + 1}; "
            "earlier checkpoints are kept. A lower optimizer.lr or an optimizer.clip_norm may help"
        )
