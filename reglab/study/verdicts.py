"""Judges a study's criteria by paired 95% intervals over its seeds."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import scipy.stats
from jaxtyping import Float

from reglab.study.config import Comparison, Criterion
from reglab.study.plan import at_point
from reglab.study.results import Results

LEAST_SEEDS = 5
SWAPS = 20_000
Verdict = Literal["not met", "inconclusive", "met"]
ORDER: tuple[Verdict, ...] = ("not met", "inconclusive", "met")
Seeds = Float[np.ndarray, " seeds"]


class Finding(NamedTuple):
    """The verdict on one comparison.

    Attributes:
        comparison: what was asked.
        verdict: the answer.
        interval: the arm less its control, or over it if there is a factor, and its 95% limits.
        remark: why any seeds were left out.
    """

    comparison: Comparison
    verdict: Verdict
    interval: tuple[float, float, float] | None
    remark: str


class Judgement(NamedTuple):
    criterion: Criterion
    point: str
    verdict: Verdict
    findings: list[Finding]


def judge(
    criteria: Sequence[Criterion], points: Sequence[str], results: Results
) -> Iterator[Judgement]:
    """Each criterion at each point of the sweep, or once if it names the points of its arms."""
    for criterion in criteria:
        names = [name for c in criterion.all + criterion.any for name in (c.arm, c.against)]
        is_pinned = all("@" in name for name in names if isinstance(name, str))
        for point in [""] if is_pinned else points:
            needed, options = (
                [_find(comparison, point, results) for comparison in group]
                for group in (criterion.all, criterion.any)
            )
            ranks = [ORDER.index(finding.verdict) for finding in needed]
            if options:
                ranks.append(max(ORDER.index(finding.verdict) for finding in options))
            yield Judgement(criterion, point, ORDER[min(ranks)], needed + options)


def compare(comparison: Comparison, arm: Seeds, control: Seeds) -> Finding:
    """Met if the whole interval is on the side asked for, and not met if none of it is."""
    if comparison.factor:
        if (arm <= 0).any() or (control <= 0).any():
            return Finding(comparison, "inconclusive", None, "a ratio needs positive values")
        arm, control = np.log(arm), np.log(control)
    paired = np.isfinite(arm) & np.isfinite(control)
    remark = "" if paired.all() else f"{(~paired).sum()} of the seeds gave no pair"
    if paired.sum() < LEAST_SEEDS:
        return Finding(comparison, "inconclusive", None, remark or f"needs {LEAST_SEEDS} seeds")

    sign = 1 if comparison.below is not None else -1  # so that lower is better
    estimate = _worst_interval if comparison.worst else _mean_interval
    middle, low, high = estimate(sign * arm[paired], sign * control[paired])
    needed = sign * np.log(comparison.factor) if comparison.factor else comparison.margin
    verdict: Verdict = "met" if high < needed else "not met" if low >= needed else "inconclusive"
    limits = sign * np.array([middle, low, high] if sign > 0 else [middle, high, low])
    middle, low, high = (np.exp(limits) if comparison.factor else limits).tolist()
    return Finding(comparison, verdict, (middle, low, high), remark)


def _find(comparison: Comparison, point: str, results: Results) -> Finding:
    arm, metric = results[at_point(comparison.arm, point)], comparison.metric
    if not isinstance(comparison.against, str):
        control, values = None, np.full(len(arm.seeds), comparison.against)
    else:
        control = results[at_point(comparison.against, point)]
        values = control.values(metric)
        if along := comparison.at_equal:
            values = control.interpolate(metric, along, arm.values(along))
    finding = compare(comparison, arm.values(metric), values)

    # A diverged run loses its pair, so leaving it out must never favour its side.
    if metric != "diverged" and (count := int(arm.values("diverged").sum())):
        remark = f"the arm diverged on {count} of the seeds"
        return finding._replace(verdict="not met", remark=remark)
    if metric != "diverged" and control and (count := int(control.values("diverged").sum())):
        verdict: Verdict = "met" if finding.verdict == "met" else "inconclusive"
        remark = f"the control diverged on {count} of the seeds"
        return finding._replace(verdict=verdict, remark=remark)
    return finding


def _mean_interval(arm: Seeds, control: Seeds) -> tuple[float, float, float]:
    mean, half = (arm - control).mean(), half_width(arm - control)
    return mean, mean - half, mean + half


def _worst_interval(arm: Seeds, control: Seeds) -> tuple[float, float, float]:
    """The gap between the worst seeds, and the shifts that swapping within pairs cannot rule out.

    That takes 6 seeds or more. Resampling the pairs would see an effect in one case in eight.
    """
    swaps = np.random.default_rng(0).random((SWAPS, len(arm))) < 0.5

    def upper_limit(a: Seeds, b: Seeds) -> float:
        def is_ruled_out(shift: float) -> bool:
            gaps = np.where(swaps, b, a - shift).max(1) - np.where(swaps, a - shift, b).max(1)
            return bool((gaps <= (a - shift).max() - b.max()).mean() <= 0.025)

        shifts = a.max() - b.max() + np.linspace(0, 2 * np.ptp([a, b]), 10_000)
        first = bisect.bisect_left(shifts, True, key=is_ruled_out)
        return shifts[first] if first < len(shifts) else np.inf

    return arm.max() - control.max(), -upper_limit(control, arm), upper_limit(arm, control)


def half_width(values: Seeds) -> float:
    """Of Student's 95% interval for the mean."""
    if len(values) < 2:
        return 0.0
    return scipy.stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / len(values) ** 0.5
