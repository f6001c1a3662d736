"""Data that needs no download."""

import importlib.metadata

import numpy as np

import bhreg
from reglab.base.errors import UsageError
from reglab.data.config import TeacherConfig
from reglab.data.source import Source, check_size

DIGITS = "sklearn/datasets/data/digits.csv.gz"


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
    check_size("data.teacher", 8 * config.variables * (config.train_size + config.test_size))
    try:
        terms = bhreg.full_basis(config.variables, config.degree, config.support).exponents()
    except ValueError as error:
        raise UsageError(f"data.teacher: {error}") from error
    if config.terms > len(terms):
        raise UsageError(f"data.teacher.terms is {config.terms}, but only {len(terms)} terms exist")
    alpha = rng.choice(terms, config.terms, replace=False)
    coeffs = rng.choice([-1, 1], config.terms) * rng.uniform(0.5, 1.5, config.terms)

    def draw(size: int) -> tuple[np.ndarray, np.ndarray]:
        h = rng.uniform(-1, 1, (size, config.variables))
        h /= np.abs(h).max(1, keepdims=True)
        return h, coeffs @ [(h**powers).prod(1) for powers in alpha]

    scale = draw(20_000)[1].std() or 1.0
    (x_train, y_train), (x_test, y_test) = draw(config.train_size), draw(config.test_size)
    y_train = y_train / scale + rng.normal(0, config.noise, config.train_size)
    return Source("teacher", x_train, y_train, x_test, y_test / scale, "regression", "none")
