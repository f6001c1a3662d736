"""Runs a study: every setting on the tuning seeds, then each arm's choice on the others."""

import difflib
import itertools
from collections.abc import Iterator, Sequence

from reglab.base import progress
from reglab.base.errors import UsageError, suggest
from reglab.config import configfile
from reglab.run import folders, hosts
from reglab.study.plan import Plan
from reglab.study.results import Result
from reglab.study.trials import Train, Trial, Trials

HEADER = "# This study, with its bases and overrides merged in by reglab.\n"
OUTPUTS = ("config.yaml", "report.md", "results.json", "figures", "runs")


def run(plan: Plan, train: Train, arguments: Sequence[str]) -> None:
    """Starts or resumes the study, and writes its report. `arguments` are the command's."""
    from reglab.study import report  # matplotlib and scipy.stats are slow to import

    folder, trials = plan.base.workdir, Trials(plan.base.workdir, train)
    _check_arms(plan, trials)
    results = {name: Result(entry, plan.seeds) for name, entry in plan.entries.items()}
    others = len(plan.seeds) - len(plan.tuning_seeds)
    total = sum(len(e.settings) * len(plan.tuning_seeds) + others for e in plan.entries.values())
    print(f"Study of {len(results)} arms on {len(plan.seeds)} seeds, in {folder}", flush=True)
    with folders.claim(folder, HEADER, OUTPUTS):
        folders.write(folder / "config.yaml", HEADER + configfile.dump(plan.tree))
        with progress.progress_bar(0, total, "trial") as show:
            for done, (name, trial) in enumerate(_gather(plan, trials, results), 1):
                show(done, trial.metrics, name + " diverged" * trial.diverged)
        if hosts.is_first():
            print("", *report.write(plan, results, arguments), sep="\n")
            print(f"\nThe report is {folder / 'report.md'}")


def _gather(plan: Plan, trials: Trials, results: dict[str, Result]) -> Iterator[tuple[str, Trial]]:
    """Fills in `results` seed by seed, since each seed's data is loaded once."""
    for seed in plan.seeds:
        for name, result in results.items():
            settings = range(len(result.entry.settings))
            for setting in settings if seed in plan.tuning_seeds else [result.choice]:
                result.trials[setting, seed] = trials.get(result.entry, setting, seed)
                yield name, result.trials[setting, seed]
            if seed == plan.tuning_seeds[-1]:
                result.choose(plan.study.select, len(plan.tuning_seeds))
        if seed == plan.seeds[0]:
            _check_metrics(plan, results)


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


def _check_metrics(plan: Plan, results: dict[str, Result]) -> None:
    """Refuses a misspelt metric. One that belongs to the other kind of task is only left blank."""
    measured = {name: result.metrics() for name, result in results.items()}
    measured = {name: metrics for name, metrics in measured.items() if metrics != ["diverged"]}
    for name, metrics in measured.items():
        if len(plan.entries[name].settings) > 1 and (key := plan.study.select) not in metrics:
            raise UsageError(f"select: arm {name} has no {key!r}; {suggest(key, metrics)}")
    known = set(itertools.chain(*measured.values()))
    known |= {
        n.replace(a, b) for n in known for a, b in itertools.permutations(["mse", "accuracy"])
    }
    wanted = [name for c in plan.comparisons() for name in (c.metric, c.at_equal) if name]
    for name in (*wanted, *plan.study.metrics):
        # An arm that diverged may be the only one that measures it, unless it is nearly another's.
        if name not in known and (len(measured) == len(results) or _is_typo(name, known)):
            raise UsageError(
                f"no arm measures {name!r}; {suggest(name, sorted(known))}\n"
                "The runs so far are kept for the corrected study"
            )


def _is_typo(name: str, known: set[str]) -> bool:
    return bool(difflib.get_close_matches(name, known, cutoff=0.85))
