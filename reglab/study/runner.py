"""Runs a study: every setting on the tuning seeds, then each arm's choice on the others."""

import collections
import difflib
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from reglab.base import progress
from reglab.base.errors import UsageError, suggest
from reglab.base.text import printable, warn, warning_once
from reglab.config import configfile
from reglab.config.configfile import STUDY_HEADER
from reglab.run import folders, lease
from reglab.study import fingerprint
from reglab.study.plan import Plan
from reglab.study.results import Result, Results
from reglab.study.trials import Train, Trials, program

OUTPUTS = ("config.yaml", "report.md", "results.json", "figures", "runs", fingerprint.FILE)


class Job(NamedTuple):
    """A trial to make for `result`."""

    result: Result
    setting: int
    seed: int


@warning_once()
def run(plan: Plan, train: Train, arguments: Sequence[str]) -> None:
    """Starts or resumes the study, and writes its report. `arguments` are the command's."""
    from reglab.study import report  # matplotlib and scipy.stats are slow to import

    folder, trials = plan.base.workdir, Trials(plan.base.workdir, train)
    _check_arms(plan, trials)
    for key in (argument.partition("=")[0] for argument in arguments[1:]):
        if all(key in arm.set or key in arm.grid for arm in plan.study.arms.values()):
            raise UsageError(f"every arm sets {key} itself; change it as arms.NAME.set or .grid")
    results = {name: Result(entry, plan.seeds) for name, entry in plan.entries.items()}
    others = len(plan.seeds) - len(plan.tuning_seeds)
    total = sum(len(e.settings) * len(plan.tuning_seeds) + others for e in plan.entries.values())
    opening = f"Study of {len(results)} arms on {len(plan.seeds)} seeds, in {folder}"
    print(printable(opening), flush=True)
    inputs = fingerprint.of_inputs(c for entry in plan.entries.values() for c in entry.configs)
    folders.check_owner(folder, STUDY_HEADER, OUTPUTS)
    with folders.hold(folder, lease.ANY):
        recorded = fingerprint.extended(folder, fingerprint.current() | inputs)
        folders.write(folder / "config.yaml", STUDY_HEADER + configfile.dump(plan.tree))
        folders.write(folder / fingerprint.FILE, recorded)
    with progress.progress_bar(0, total, "trial") as show:
        for result, setting, seed in _jobs(plan, results):
            fingerprint.check_unchanged(folder, result.entry.configs[setting], inputs)
            if trial := trials.get(result.entry, setting, seed):
                result.trials[setting, seed] = trial
                done = sum(len(each.trials) for each in results.values())
                show(done, trial.metrics, result.entry.name + " diverged" * trial.diverged)
    files, lines = report.make(plan, results, arguments)
    with folders.hold(folder, lease.ANY):
        for name, content in files.items():
            folders.write(folder / name, content)
    print("", *map(printable, [*lines, f"\nThe report is {folder / 'report.md'}"]), sep="\n")


def _jobs(plan: Plan, results: Results) -> Iterator[Job]:
    """Every trial, in order. One that is not then among its result's trials comes again."""
    grids = [(result, k) for result in results.values() for k in range(len(result.entry.settings))]
    # First, as few as will show that no metric is misspelt.
    unseen = set(_wanted_metrics(plan))
    for job in _until_made(Job(*g, plan.seeds[0]) for g in sorted(grids, key=lambda g: g[1])):
        yield job
        metrics = job.result.metrics()
        # A score of the other task may be left blank, but cannot choose a setting.
        unseen -= (_with_other_task(metrics) - {plan.study.select}) | set(metrics)
        if not unseen:
            break
    else:
        _check_metrics(plan, results)
    yield from _until_made(_by_program(grids, plan.tuning_seeds))
    _check_metrics(plan, results)
    for result in results.values():
        result.choose(plan.study.select, len(plan.tuning_seeds))
    yield from _until_made(_by_program([(r, r.choice) for r in results.values()], plan.seeds))


def _until_made(jobs: Iterable[Job]) -> Iterator[Job]:
    was_tried = False
    while jobs := [job for job in jobs if (job.setting, job.seed) not in job.result.trials]:
        if was_tried:
            warn("waiting for the trials that other workers hold")
            time.sleep(lease.BEAT)
        yield from jobs
        was_tried = True


def _by_program(settings: list[tuple[Result, int]], seeds: Sequence[int]) -> Iterator[Job]:
    """Trials that share a compilation are consecutive, then those of a seed."""
    groups = collections.defaultdict(list)
    for result, setting in settings:
        groups[program(result.entry.configs[setting])].append((result, setting))
    for group in groups.values():
        for seed, (result, setting) in itertools.product(seeds, group):
            yield Job(result, setting, seed)


def _check_arms(plan: Plan, trials: Trials) -> None:
    for entry in plan.entries.values():
        for config in entry.configs:
            try:
                dataset = trials.dataset(config.data, plan.seeds[0])
                config.build_model(dataset)
            except UsageError as error:
                raise UsageError(f"in arm {entry.name}: {error}") from error
            if len(entry.configs) > 1 and not len(dataset.splits["validation"]):
                raise UsageError("a grid is tuned on validation data, so raise data.validation")


def _check_metrics(plan: Plan, results: Results) -> None:
    """Refuses a misspelt metric. One that belongs to the other kind of task is only left blank."""
    measured = {name: result.metrics() for name, result in results.items()}
    measured = {name: metrics for name, metrics in measured.items() if metrics != ["diverged"]}
    for name, metrics in measured.items():
        if len(plan.entries[name].settings) > 1 and (key := plan.study.select) not in metrics:
            raise UsageError(f"select: arm {name} has no {key!r}; {suggest(key, metrics)}")
    known = _with_other_task(itertools.chain(*measured.values()))
    for name in _wanted_metrics(plan):
        # An arm that diverged may be the only one that measures it, unless it is nearly another's.
        if name not in known and (len(measured) == len(results) or _is_typo(name, known)):
            raise UsageError(
                f"no arm measures {name!r}; {suggest(name, sorted(known))}\n"
                "The runs so far are kept for the corrected study"
            )


def _wanted_metrics(plan: Plan) -> list[str]:
    compared = [name for c in plan.comparisons() for name in (c.metric, c.at_equal) if name]
    is_tuned = any(len(entry.settings) > 1 for entry in plan.entries.values())
    return [*compared, *plan.study.metrics, *[plan.study.select] * is_tuned]


def _with_other_task(metrics: Iterable[str]) -> set[str]:
    swaps = [("mse", "accuracy"), ("accuracy", "mse"), ("", "")]
    return {name.replace(a, b) for name in metrics for a, b in swaps}


def _is_typo(name: str, known: set[str]) -> bool:
    return bool(difflib.get_close_matches(name, known, cutoff=0.85))
