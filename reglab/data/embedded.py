"""Data that needs no download."""

import importlib.metadata
import math

import numpy as np

from reglab.base.errors import UsageError
from reglab.base.scaling import CHUNK
from reglab.data.config import TeacherConfig
from reglab.data.source import Source, check_size

DIGITS = "sklearn/datasets/data/digits.csv.gz"
CALIBRATION = 20_000  # examples that measure a teacher's variance


def digits() -> Source:
    """scikit-learn's 1,797 8×8 digits, with a fixed, stratified fifth held out for testing."""
    # The file of `load_digits`, read directly because scikit-learn takes a second to import.
    path = importlib.metadata.distribution("scikit-learn").locate_file(DIGITS)
    table = np.loadtxt(str(path), np.uint8, delimiter=",")
    x, y = table[:, :-1].reshape(-1, 8, 8), table[:, -1].astype(int)
    shuffled = np.random.default_rng(0).permutation(len(y))
    is_test = np.isin(np.arange(len(y)), shuffled[np.argsort(y[shuffled], kind="stable")][::5])
    return Source("digits", x[~is_test], y[~is_test], x[is_test], y[is_test], "classification")


def teacher(config: TeacherConfig, rng: np.random.Generator) -> Source:
    """A random sparse homogeneous polynomial of variance 1. Only training targets have noise."""
    rows = config.train_size + config.test_size + CALIBRATION + config.terms
    check_size("data.teacher", 8 * rows * config.variables + 8 * CALIBRATION * config.terms)
    alpha = _draw_terms(config, rng)
    coeffs = rng.choice([-1, 1], config.terms) * rng.uniform(0.5, 1.5, config.terms)

    def draw(size: int) -> tuple[np.ndarray, np.ndarray]:
        h = rng.uniform(-1, 1, (size, config.variables))
        monomials = []
        for part in np.array_split(h, 1 + h.size // CHUNK):  # views, so h is normalised too
            part /= np.abs(part).max(1, keepdims=True)
            monomials.append([(part**powers).prod(1) for powers in alpha])
        return h, coeffs @ np.concatenate(monomials, 1)

    scale = draw(CALIBRATION)[1].std() or 1.0
    (x_train, y_train), (x_test, y_test) = draw(config.train_size), draw(config.test_size)
    y_train = y_train / scale + rng.normal(0, config.noise, config.train_size)
    return Source("teacher", x_train, y_train, x_test, y_test / scale, "regression", "none")


def _draw_terms(config: TeacherConfig, rng: np.random.Generator) -> np.ndarray:
    """The exponents at random positions of `bhreg.full_basis`, found without listing it.

    Its order is by the number of variables, then the cuts of the degree, then the variables.
    """
    n, degree = config.variables, config.degree
    sizes = range(1, min(n, degree, config.support) + 1)
    counts = [math.comb(n, size) * math.comb(degree - 1, size - 1) for size in sizes]
    if config.terms > (total := sum(counts)):
        raise UsageError(f"data.teacher.terms is {config.terms}, but only {total} terms exist")
    if total >= 2**63:
        raise UsageError("data.teacher has over 2⁶³ terms to draw from; lower its support")
    alpha = np.zeros((config.terms, n), np.int32)
    for term, position in enumerate(rng.choice(total, config.terms, replace=False).tolist()):
        size = 1
        while position >= counts[size - 1]:
            position, size = position - counts[size - 1], size + 1
        cuts, variables = divmod(position, math.comb(n, size))
        ends = [-1, *_subset(degree - 1, size - 1, cuts), degree - 1]
        alpha[term, _subset(n, size, variables)] = np.diff(ends)
    return alpha


def _subset(n: int, size: int, position: int) -> list[int]:
    """The one at `position` in `itertools.combinations(range(n), size)`."""
    members: list[int] = []
    for candidate in range(n):
        if len(members) == size:
            break
        with_it = math.comb(n - candidate - 1, size - len(members) - 1)
        if position < with_it:
            members.append(candidate)
        else:
            position -= with_it
    return members
