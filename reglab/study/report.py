"""Makes a study's report.md and results.json."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from reglab.base import home
from reglab.base.text import printable
from reglab.run.summary import versions
from reglab.study import figures, verdicts
from reglab.study.plan import Plan, at_point, describe
from reglab.study.results import Result, Results
from reglab.study.verdicts import Finding, Judgement


def make(plan: Plan, results: Results, arguments: Sequence[str]) -> tuple[dict, list[str]]:
    """The contents of both files and the figures by name, and the line of each criterion."""
    judgements = list(verdicts.judge(plan.study.criteria, plan.points, results))
    measured = {name for result in results.values() for name in result.metrics()}
    metrics = [name for name in plan.study.metrics if name in measured]
    drawn = figures.draw(plan, results, metrics)
    sections = [
        "\n".join(f"{n}. **{j.verdict}**: {text(_line(j))}" for n, j in enumerate(judgements, 1)),
        "## Arms",
        "Means and standard deviations over the seeds, at each arm's chosen setting.",
        _arms(results, metrics),
        "## Figures",
        *(f"{caption}\n\n![{name}](figures/{name}.png)" for name, (_, caption) in drawn.items()),
        "## Evidence",
        "Each interval is paired by seed, at 95%. A comparison is met if all of its interval is "
        "where it needs to be, and not met if none of it is.",
        _evidence(judgements),
        "## Tuning",
        f"Each setting was chosen by its mean {text(plan.study.select)} on "
        f"{len(plan.tuning_seeds)} of the {len(plan.seeds)} seeds.",
        _tuning(results),
        "## Command",
        *_provenance(results, arguments),
    ]
    files: dict[str, Any] = {f"figures/{name}.png": image for name, (image, _) in drawn.items()}
    files["results.json"] = _record(plan, results, judgements)
    files["report.md"] = "\n\n".join(filter(None, sections)) + "\n"
    return files, [f"{judgement.verdict}: {_line(judgement)}" for judgement in judgements]


def text(words: str) -> str:
    """A user's words on one line, which Markdown shows as they were typed."""
    line = printable(" ".join(words.split()))
    return re.sub(r"[\\`*\[\]<>|~&$]|(?<!\w)_|_(?![^\W_])", r"\\\g<0>", line)


def _line(judgement: Judgement) -> str:
    criterion, point, verdict, findings = judgement
    line = criterion.claim + f" ({point})" * bool(point)
    was_tested = any(finding.interval for finding in findings) or verdict == "not met"
    if criterion.otherwise and verdict != "met" and was_tested:
        return f"{line}. {criterion.otherwise}"
    return line


def _arms(results: Results, metrics: list[str]) -> str:
    def cell(result: Result, metric: str, describe: Callable[[np.ndarray], str]) -> str:
        values = result.values(metric)
        return describe(values[np.isfinite(values)]) if np.isfinite(values).any() else ""

    def spread(values: np.ndarray) -> str:
        return f"{values.mean():.4g}" + (f" ± {values.std(ddof=1):.2g}" if len(values) > 1 else "")

    columns = [
        ("Parameters", "parameters", lambda values: f"{np.median(values):,.0f}"),
        ("MFLOP a step", "step_flops", lambda values: f"{np.median(values) / 1e6:,.1f}"),
        ("ms a step", "step_ms", lambda values: f"{np.median(values):.2f}"),
        *((text(metric), metric, spread) for metric in metrics if metric != "step_ms"),
        ("Worst test_loss", "test_loss", lambda values: f"{values.max():.4g}"),
        ("Diverged", "diverged", lambda values: f"{values.sum():.0f}"),
    ]
    rows = (
        [text(name), *(cell(result, *column[1:]) for column in columns)]
        for name, result in results.items()
    )
    return _table(["Arm", *(column[0] for column in columns)], rows)


def _evidence(judgements: list[Judgement]) -> str:
    def row(number: int, point: str, finding: Finding) -> list[str]:
        c, is_below = finding.comparison, finding.comparison.below is not None
        against = at_point(c.against, point) if isinstance(c.against, str) else f"{c.against:g}"
        metric = "worst seed's " * c.worst + c.metric + f" at equal {c.at_equal}" * bool(c.at_equal)
        needed = c.factor or (c.margin if is_below else 0.0 - c.margin)
        return [
            str(number),
            text(metric),
            text(f"{at_point(c.arm, point)} {'÷' if c.factor else '−'} {against}"),
            "{:.3g} ({:.3g} to {:.3g})".format(*finding.interval) if finding.interval else "",
            f"{'under' if is_below else 'over'} {needed:.3g}",
            finding.verdict + f"; {finding.remark}" * bool(finding.remark),
        ]

    rows = (row(n, j.point, f) for n, j in enumerate(judgements, 1) for f in j.findings)
    return _table(["Criterion", "Metric", "Comparison", "Interval", "Needs", "Verdict"], rows)


def _tuning(results: Results) -> str:
    rows = (
        [
            text(name),
            text(describe(result.entry.settings[result.choice])),
            f"{result.choice + 1} of {len(result.entry.settings)}",
            f"{np.nansum(result.grid('diverged')):.0f}",
        ]
        for name, result in results.items()
        if len(result.entry.settings) > 1
    )
    return _table(["Arm", "Choice", "Place in the grid", "Diverged in the grid"], rows)


def _provenance(results: Results, arguments: Sequence[str]) -> list[str]:
    seconds = {t.folder: t.seconds for result in results.values() for t in result.trials.values()}
    return [
        "    " + printable(" ".join(f"{home.PROGRAM} {shlex.join(arguments)}".splitlines())),
        f"Its {len(seconds)} runs took {sum(seconds.values()) / 60:.1f} minutes on "
        f"{jax.device_count()} x {jax.devices()[0].device_kind}, with JAX {versions()['jax']}.",
    ]


def _record(plan: Plan, results: Results, judgements: list[Judgement]) -> dict[str, Any]:
    def columns(result: Result) -> dict[str, list[float | None]]:
        return {name: [t.metrics.get(name) for t in result.chosen()] for name in result.metrics()}

    def limits(finding: Finding) -> list[float | None]:
        return [x if np.isfinite(x) else None for x in finding.interval or ()]

    # In a sweep, an arm's own name stands for it at the first point.
    bare = {r.entry.arm: r for r in results.values() if r.entry.point == plan.points[0]}
    results = {**bare, **results}
    return {
        "seeds": plan.seeds,
        "arms": {name: columns(result) for name, result in results.items()},
        "settings": {name: r.entry.settings[r.choice] for name, r in results.items()},
        "runs": {name: [trial.folder for trial in r.chosen()] for name, r in results.items()},
        "criteria": [
            {"claim": j.criterion.claim, "point": j.point, "verdict": j.verdict}
            | {"intervals": list(map(limits, j.findings))}
            for j in judgements
        ],
    }


def _table(heading: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if len(lines) > 2 else "None."
