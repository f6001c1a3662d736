"""Races `bhreg.find` against other sparse regressions, for the tables of docs/formulas.md."""

import argparse
import functools
import importlib.util
import multiprocessing
import re
import resource
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from sklearn import datasets, linear_model, model_selection
from threadpoolctl import threadpool_limits

import bhreg
from bhreg.powers import design, products

FIRST_SEED = 2000  # the finder and the peers were tuned on seeds below 100
MOST_BYTES, MOST_SECONDS = 8e9, 20  # for a timed fit
TIMED = (25, 500, False), (25, 500, True), (54, 300, False), (54, 2000, False)
OURS, LEGENDRE, PLAIN = "find", "OMP-CV, Legendre", "STLSQ, defaults"
METHODS = [OURS, "LassoCV", "OMP-CV"]
if HAS_PEERS := all(map(importlib.util.find_spec, ["abess", "pysindy"])):
    with warnings.catch_warnings(action="ignore"):
        import abess
        import pysindy

    METHODS += ["STLSQ", "abess"]
INPUTS = ["around 0", "positive"]
Terms = set[tuple[int, ...]]
Table = Iterator[list[str]]


class Task(NamedTuple):
    """Training data, test data without noise where that is known, and the true terms."""

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    degree: int
    support: int
    terms: Terms | None = None


class Score(NamedTuple):
    is_exact: bool  # a peer's intercept is not held against it
    error: float  # on the test data, over its variance
    seconds: float


def polynomial(x: np.ndarray, alpha: Any, coeffs: Any, rows: int, noise: float, rng: Any) -> Task:
    y = design(x, bhreg.basis_from_exponents(alpha)) @ coeffs
    noisy = y[:rows] + noise * y.std() * rng.normal(size=rows)
    return Task(x[:rows], noisy, x[rows:], y[rows:], 6, 3, set(map(tuple, alpha)))


def teacher(n: int, rows: int, is_positive: bool, seed: int, terms: int = 10) -> Task:
    rng = np.random.default_rng(seed)
    alpha = bhreg.random_basis(n, 6, 3, terms + 1, lower_degrees=True, seed=seed).exponents()
    alpha = rng.permutation(alpha[alpha.any(1)])[:terms]
    x = rng.uniform(-1, 1, (rows + 2000, n)) + 2 * is_positive
    coeffs = rng.choice([-1, 1], terms) * rng.uniform(0.5, 1.5, terms)
    coeffs /= design(x, bhreg.basis_from_exponents(alpha)).std(0)
    return polynomial(x, alpha, coeffs, rows, 0.01 if is_positive else 0.1, rng)


def energy(seed: int) -> list[Task]:
    rng = np.random.default_rng(seed)
    x = rng.uniform([1, 0, 0], [10, 30, 100], (2300, 3))
    return [polynomial(x, [(1, 2, 0), (1, 0, 1)], [0.5, 9.81], 300, 0.01, rng)._replace(degree=4)]


def lorenz(seed: int, state_noise: float = 0) -> list[Task]:
    x, y, z, xy, xz = (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1)
    laws = [([x, y], [-10, 10]), ([x, y, xz], [28, -1, -1]), ([z, xy], [-8 / 3, 1])]

    def slope(_: float, s: np.ndarray) -> list[float]:
        return [10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]]

    rng, times = np.random.default_rng(seed), np.linspace(5, 35, 3000)
    states = solve_ivp(slope, (0, 35), rng.normal([-8, 8, 27]), t_eval=times, rtol=1e-6).y.T
    seen = states[:2000] + state_noise * states.std(0) * rng.normal(size=(2000, 3))
    return [polynomial(states, *law, 2000, 0.01, rng)._replace(x=seen, degree=5) for law in laws]


def in_other_units(tasks: Callable[[int], list[Task]], seed: int) -> list[Task]:
    units = np.random.default_rng([seed, 1]).choice([0.01, 0.1, 1, 10, 100], 3)
    return [task._replace(x=task.x * units, x_test=task.x_test * units) for task in tasks(seed)]


def friedman(seed: int) -> Task:
    x, y = datasets.make_friedman1(2500, random_state=seed)
    noise = np.random.default_rng(seed).normal(size=500)
    return Task(x[:500], y[:500] + noise, x[500:], y[500:], 5, 2)


def ishigami(seed: int) -> Task:
    x = (rng := np.random.default_rng(seed)).uniform(-np.pi, np.pi, (2200, 3))
    y = np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2
    return Task(x[:200], y[:200] + 0.05 * y.std() * rng.normal(size=200), x[200:], y[200:], 10, 3)


def diabetes(seed: int) -> Task:
    table = datasets.load_diabetes(return_X_y=True, scaled=False)
    x, x_test, y, y_test = model_selection.train_test_split(*table, random_state=seed)
    return Task(x, y, x_test, y_test, 3, 2)


def stlsq(x: np.ndarray, y: np.ndarray) -> Any:
    """The fewest terms within a tenth of the best error on a held-out fifth of the rows."""
    cut, fits = 4 * len(x) // 5, []
    for alpha in (1e-5, 0.05):
        for threshold in (0.003, 0.01, 0.03, 0.1):
            model = pysindy.STLSQ(threshold=threshold, alpha=alpha).fit(x[:cut], y[:cut])
            fits.append((np.mean((x[cut:] @ model.coef_[0] - y[cut:]) ** 2), model))
    close = [model for error, model in fits if error <= 1.1 * min(each[0] for each in fits)]
    return min(close, key=lambda model: np.count_nonzero(model.coef_)).fit(x, y)


def omp(x: np.ndarray, y: np.ndarray) -> Any:
    return linear_model.OrthogonalMatchingPursuitCV(max_iter=min(60, x.shape[1])).fit(x, y)


def best_subset(x: np.ndarray, y: np.ndarray) -> Any:
    """Cross-validation errs less on a small basis. On a large one EBIC is as good, and faster."""
    sizes, folds = range(min(30, x.shape[1]) + 1), 5 if x.shape[1] < 10_000 else 1
    return abess.LinearRegression(support_size=sizes, cv=folds).fit(x, y)


PEERS: dict[str, Callable[[np.ndarray, np.ndarray], Any]] = {
    "LassoCV": lambda x, y: linear_model.LassoCV(alphas=30).fit(x, y),
    "OMP-CV": omp,
    LEGENDRE: omp,
    "STLSQ": stlsq,
    PLAIN: lambda x, y: pysindy.STLSQ().fit(x, y),
    "abess": best_subset,
}


def score(method: str, task: Task) -> Score:
    """In processor time. A peer's includes building its matrix, but not listing the terms."""
    if method == OURS:
        began = time.process_time()
        found = bhreg.find(task.x, task.y, degree=task.degree, support=task.support)
        seconds, values = time.process_time() - began, found.predict(task.x_test)
        is_exact = terms_of(found) == task.terms
    else:
        basis = bhreg.full_basis(task.x.shape[1], task.degree, task.support, lower_degrees=True)
        began = time.process_time()
        x = columns(method, task, task.x, basis)[:, 1:]
        means, spreads = (0 * x[0], 1 + 0 * x[0]) if method == PLAIN else (x.mean(0), x.std(0))
        mean, spread = (0, 1) if method == PLAIN else (task.y.mean(), task.y.std())
        x -= means
        x /= np.where(spreads > 0, spreads, 1)
        with warnings.catch_warnings(action="ignore"):
            coeffs = np.ravel(PEERS[method](x, (task.y - mean) / spread).coef_)
        seconds, kept = time.process_time() - began, np.flatnonzero(coeffs)
        small = basis.subset(np.append(0, kept + 1))
        x = (columns(method, task, task.x_test, small)[:, 1:] - means[kept]) / spreads[kept]
        values = mean + spread * x @ coeffs[kept]
        is_exact = method != LEGENDRE and set(map(tuple, small.exponents()[1:])) == task.terms
    return Score(is_exact, np.mean((values - task.y_test) ** 2) / task.y_test.var(), seconds)


def columns(method: str, task: Task, x: np.ndarray, basis: bhreg.Basis) -> np.ndarray:
    """Monomials of the inputs as given where the truth is one, or else of standardised inputs."""
    if method != LEGENDRE:
        return design(x if task.terms else (x - task.x.mean(0)) / task.x.std(0), basis)
    unit = 2 * (x - task.x.min(0)) / np.ptp(task.x, axis=0) - 1
    table = np.polynomial.legendre.legvander(unit, basis.degree).T
    return products(table.reshape(-1, len(x)), basis.factors).T


def terms_of(found: bhreg.Found) -> Terms:
    return set() if found.origin.any() else set(map(tuple, found.exponents))


def seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def summary(scores: Sequence[Score]) -> str:
    exact, error = sum(each.is_exact for each in scores), np.median([s.error for s in scores])
    return f"{exact}; {error:.1e}"


def teachers() -> Table:
    methods = [*METHODS, LEGENDRE]
    yield ["Exact runs of 30; median error", *methods]
    for n, rows, size in (7, 300, "1,058"), (25, 500, "50,651"):
        for is_positive, inputs in enumerate(INPUTS):
            tasks = [teacher(n, rows, bool(is_positive), seed) for seed in seeds(30)]
            run = methods if n == 7 else [OURS]
            cells = [summary([score(m, t) for t in tasks]) if m in run else "" for m in methods]
            yield [f"{size} terms, {rows} rows, {inputs}", *cells]


def speed(cases: Sequence[tuple[int, int, bool]] = TIMED) -> Table:
    yield ["Seconds; error; MB", *METHODS]
    for n, rows, is_positive in cases:
        task, size = teacher(n, rows, is_positive, FIRST_SEED), {25: 50_651, 54: 517_870}[n]
        run = METHODS if 8 * rows * size < MOST_BYTES else [OURS]
        cells = [in_fresh_process(m, task) if m in run else "over 8 GB" for m in METHODS]
        yield [f"{size:,} terms, {rows:,} rows, {INPUTS[is_positive]}", *cells]


def in_fresh_process(method: str, task: Task) -> str:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(megabytes, ["VmRSS"])  # waits for the imports
        try:
            return pool.apply_async(first_call, [method, task]).get(MOST_SECONDS)
        except multiprocessing.TimeoutError:
            return f"over {MOST_SECONDS} s"
        except MemoryError:
            return "over 8 GB"


def first_call(method: str, task: Task) -> str:
    resource.setrlimit(resource.RLIMIT_DATA, (int(MOST_BYTES + 1e6 * megabytes("VmData")),) * 2)
    threadpool_limits(1)  # for every method: threads that wait for a busy core swamp the times
    before, result = megabytes("VmRSS"), score(method, task)
    return f"{result.seconds:.2f}; {result.error:.1e}; {megabytes('VmHWM') - before:,.0f}"


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 976.6


def laws() -> Table:
    methods, noisy = METHODS + [PLAIN] * HAS_PEERS, functools.partial(lorenz, state_noise=0.01)
    yield ["Exact equations; median error", *methods, "Among find's sizes"]
    families: dict[str, Callable[[int], list[Task]]] = {
        "Energy, other units": functools.partial(in_other_units, energy),
        "Lorenz, other units": functools.partial(in_other_units, lorenz),
        "Lorenz, noisy states": noisy,
        "50-term teacher": lambda seed: [teacher(7, 2000, False, seed, 50)],
    }
    for name, family in families.items():
        tasks = [task for seed in seeds(10) for task in family(seed)]
        run, shown = [OURS] if "teacher" in name else methods, 0
        cells = [summary([score(m, t) for t in tasks]) if m in run else "" for m in methods]
        for task in tasks:
            found = bhreg.find(task.x, task.y, degree=task.degree, support=task.support)
            shown += any(terms_of(each) == task.terms for each in found.sizes().values())
        yield [f"{name}, of {len(tasks)}", *cells, str(shown)]


def smooth() -> Table:
    methods = [*METHODS, LEGENDRE]
    yield ["Median error", *methods, "find over the best peer"]
    for name, make, count, degrees in [
        ("Friedman-1", friedman, 10, [3, 4, 5]),
        ("Ishigami", ishigami, 10, [6, 8, 10]),
        ("Diabetes", diabetes, 20, [1, 2, 3]),
    ]:
        tasks = [make(seed) for seed in seeds(count)]
        errors = [
            min(
                np.median([score(method, task._replace(degree=degree)).error for task in tasks])
                for degree in (degrees[-1:] if method == OURS else degrees)
            )
            for method in methods
        ]
        yield [name, *(f"{error:.3g}" for error in errors), f"{errors[0] / min(errors[1:]):.2f}"]


PARTS: dict[str, Callable[[], Table]] = {f.__name__: f for f in (teachers, speed, laws, smooth)}


def report(names: Iterable[str] = PARTS) -> None:
    for name in names:
        heading = next(rows := PARTS[name]())
        print(f"\n## {name}\n\n| {' | '.join(heading)} |\n|{' --- |' * len(heading)}")
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.formulas", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    report(parser.parse_args().only)
