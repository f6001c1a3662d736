"""Draws a study's figures."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reglab.base.drawing import png, scale
from reglab.study.plan import Plan
from reglab.study.results import Results
from reglab.study.verdicts import half_width

Curves = dict[str, tuple[Any, np.ndarray]]  # for each arm: x, and y with a column for each seed
MARKERS = "osD^vP*"


def draw(plan: Plan, results: Results, metrics: list[str]) -> dict[str, tuple[bytes, str]]:
    """Each figure that applies, by name: a PNG file and its caption."""
    figures = {
        "metrics": (
            png(_metrics, plan, results, metrics),
            "Each seed is a dot. The bar is the 95% interval of the mean, which is geometric "
            "on a logarithmic axis.",
        ),
        "spikes": (
            png(_lines, _spikes(results), "spike's norm, over that of what it is added to"),
            "The mean test score under spikes.",
        ),
        "equal": (
            png(_lines, *_at_equal(plan, results)),
            "The means at each setting of the grid, to compare arms at an equal value of x.",
        ),
        "tuning": (
            png(_lines, _tuning(plan, results), "place in the grid"),
            "The mean validation score at each setting.",
        ),
    }
    return {name: (image, caption) for name, (image, caption) in figures.items() if image}


def _metrics(figure: Figure, plan: Plan, results: Results, metrics: list[str]) -> None:
    """A panel for each metric, with a row for each arm and a colour for each point of the sweep."""
    if not metrics:
        return
    arms, points = list({r.entry.arm: None for r in results.values()}), plan.points
    panels = _panels(figure, len(metrics), 1 + len(arms) * (0.12 + 0.08 * len(points)), sharey=True)
    for panel, metric in zip(panels, metrics, strict=True):
        scale(panel, "x", np.concatenate([result.values(metric) for result in results.values()]))
        axis: Any = panel.xaxis.get_transform()
        for result in results.values():
            values, k = result.values(metric), points.index(result.entry.point)
            y = arms.index(result.entry.arm) + 0.8 * ((k + 0.5) / len(points) - 0.5)
            if len(values := values[np.isfinite(values)]):
                panel.plot(values, np.full(len(values), y), ".", color=f"C{k}", alpha=0.35)
                shown = axis.transform(values)
                bar = axis.inverted().transform(shown.mean() + half_width(shown) * np.arange(-1, 2))
                panel.plot(bar, [y] * 3, "|-", color=f"C{k}", markevery=[1], gid=result.entry.point)
        panel.set_title(metric)
        panel.set_yticks(range(len(arms)), arms)
        panel.set_ylim(len(arms) - 0.5, -0.5)
    _legend(figure)


def _spikes(results: Results) -> dict[str, Curves]:
    panels: dict[str, Curves] = {}
    for name, result in results.items():
        parts = [m.split("/")[1:] for m in result.metrics() if m.startswith("test_spike/")]
        for place, score in {(p[0], p[2]): None for p in parts if p[2] != "loss"}:
            sizes = sorted({p[1] for p in parts}, key=float)
            names = [f"test_{score}", *(f"test_spike/{place}/{size}/{score}" for size in sizes)]
            curve = [0, *map(float, sizes)], np.array([result.values(n) for n in names])
            panels.setdefault(f"{score}, spike on the {place}", {})[name] = curve
    return panels


def _at_equal(plan: Plan, results: Results) -> tuple[dict[str, Curves], str]:
    pairs = {(c.metric, c.at_equal): None for c in plan.comparisons() if c.at_equal}
    named = {n for c in plan.comparisons() if c.at_equal for n in (c.arm, c.against)}
    panels: dict[str, Curves] = {}
    for metric, along in pairs:
        for result in results.values():
            if {result.entry.arm, result.entry.name} & named:
                curve = _mean(result.grid(along)), result.grid(metric)
                panels.setdefault(f"{metric} {result.entry.point}", {})[result.entry.arm] = curve
    return panels, " or ".join({along: None for _, along in pairs})


def _tuning(plan: Plan, results: Results) -> dict[str, Curves]:
    panels: dict[str, Curves] = {}
    for result in results.values():
        if len(scores := result.grid(plan.study.select)[:, : len(plan.tuning_seeds)]) > 1:
            curve = [str(place + 1) for place in range(len(scores))], scores
            title = f"{plan.study.select} {result.entry.point}"
            panels.setdefault(title, {})[result.entry.arm] = curve
    return panels


def _lines(figure: Figure, titled: dict[str, Curves], x_label: str) -> None:
    if not titled:
        return
    panels = _panels(figure, len(titled), 3.6)
    arms = list({arm: None for curves in titled.values() for arm in curves})
    for panel, (title, curves) in zip(panels, titled.items(), strict=True):
        for arm, (x, y) in curves.items():
            k = arms.index(arm)
            style: Any = {"color": f"C{k}", "marker": MARKERS[k % len(MARKERS)], "markersize": 4}
            panel.plot(x, _mean(y), "--" if k >= 10 else "-", gid=arm, **style)
        panel.set(title=title, xlabel=x_label)
        if "accuracy" not in title:
            scale(panel, "y", np.concatenate([_mean(y) for _, y in curves.values()]))
    _legend(figure)


def _panels(figure: Figure, count: int, height: float, **options: Any) -> Sequence[Axes]:
    rows = math.ceil(count / 3)
    columns = math.ceil(count / rows)
    figure.set_size_inches(2 + 3.4 * columns, height * rows)
    panels = figure.subplots(rows, columns, squeeze=False, **options).ravel().tolist()
    for spare in panels[count:]:
        spare.set_visible(False)
    return panels[:count]


def _legend(figure: Figure) -> None:
    """Names each line by its `gid`, since Matplotlib would skip a label that starts with `_`."""
    lines = {line.get_gid(): line for panel in figure.axes for line in panel.lines}
    if named := {name: line for name, line in lines.items() if name}:
        figure.legend(named.values(), named, loc="outside right upper", frameon=False)


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the seeds that have a value."""
    return np.ma.masked_invalid(values).mean(1).filled(np.nan)
