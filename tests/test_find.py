"""The formula finder, and its scikit-learn regressor."""

import itertools
import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bhreg
import reglab
from benchmarks import formulas
from bhreg import finder, powers, selection

LAW = {(2, 0, 0), (0, 1, 1)}


def naive_design(x, alpha):
    return np.prod(x[:, None] ** alpha, -1)


def squared_error(x, y):
    return np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2)


def terms(found):
    assert not found.origin.any()
    return set(map(tuple, found.exponents.tolist()))


def find(x, y, **options):
    return bhreg.find(x, y, **{"degree": 4, "support": 3} | options)


@pytest.fixture
def table(rng):
    """Positive inputs, the law's values, and noise."""
    x = rng.uniform(1, 3, (200, 3))
    return x, 2 * x[:, 0] ** 2 - x[:, 1] * x[:, 2], 0.01 * rng.normal(size=200)


@pytest.mark.parametrize("size", [(1, 3, 1), (6, 5, 2), (5, 6, 3), (6, 6, 4), (7, 7, 7)])
def test_term_sums_are_those_of_the_design_matrix(rng, monkeypatch, size):
    monkeypatch.setattr(powers, "CACHED", 100)
    basis = bhreg.full_basis(*size, lower_degrees=True)
    x, weights = rng.uniform(-1, 1, (70, basis.n)), rng.normal(size=70)
    expected = weights @ naive_design(x, basis.exponents())
    assert_close(powers.term_sums(weights, x, basis), expected, 1e-12)


def test_each_move_changes_the_error_as_a_refit_does(rng):
    x = selection.standardize(rng.normal(size=(30, 8)) + rng.normal(size=(30, 1)))
    y = rng.normal(size=(30, 2))
    error, gains, costs, swaps = selection.moves(x[:, :3], x[:, 3:], y)

    def change(leaving, *joining):
        return squared_error(x[:, [*({0, 1, 2} - {leaving}), *joining]], y) - error

    assert error == pytest.approx(squared_error(x[:, :3], y))
    assert_close(gains, np.array([-change(None, j) for j in range(3, 8)]), 1e-10)
    assert_close(costs, np.array([change(i) for i in range(3)]), 1e-10)
    assert_close(swaps, np.array([[-change(i, j) for j in range(3, 8)] for i in range(3)]), 1e-10)


def test_the_sizes_up_to_the_true_one_match_an_exhaustive_search(rng):
    x, alpha = (
        rng.uniform(-1, 1, (80, 3)),
        bhreg.full_basis(3, 3, 3, lower_degrees=True).exponents(),
    )
    y = 5 + 3 * x[:, 0] ** 3 + 2 * x[:, 1] * x[:, 2] + x[:, 0] * x[:, 1] ** 2
    y += 0.1 * rng.normal(size=80)
    columns, sizes = naive_design(x, alpha), find(x, y, degree=3).sizes()
    for size in range(4):
        sets = itertools.combinations(range(1, len(alpha)), size)
        least = min(squared_error(columns[:, [0, *each]], y) for each in sets)
        assert sizes[size].error == pytest.approx(least / 80)
        assert np.mean((sizes[size].predict(x) - y) ** 2) == pytest.approx(least / 80)
    assert max(sizes) > 3


@pytest.mark.parametrize("most_rows", [10_000, 60])
def test_coefficients_and_standard_errors_are_least_squares_on_all_rows(
    table, monkeypatch, most_rows
):
    monkeypatch.setattr(finder, "MAX_ROWS", most_rows)
    x, y = table[0], table[1] + table[2]
    found = find(x, y)
    assert terms(found) == LAW
    columns = naive_design(x, found.exponents)
    coeffs, (error,), *_ = np.linalg.lstsq(columns, y)
    errors = np.sqrt(np.diag(np.linalg.inv(columns.T @ columns)) * error / 198)
    assert_close([found.coeffs, found.standard_errors], [coeffs, errors], 1e-9)
    assert_close(found.predict(x.reshape(2, 100, 3)), (columns @ coeffs).reshape(2, 100), 1e-12)
    assert_close(bhreg.evaluate(found.coeffs, x, found.basis), columns @ coeffs)


@pytest.mark.parametrize(
    "n, rows, is_positive", [(7, 300, False), (7, 300, True), (25, 500, False)]
)
def test_a_teacher_of_ten_terms_is_found_with_nothing_compiled(n, rows, is_positive):
    task = formulas.teacher(n, rows, is_positive, seed=7)
    with jax.no_tracing():
        assert terms(find(task.x, task.y, degree=6)) == task.terms


@pytest.mark.thorough
def test_a_teacher_of_fifty_terms_is_found():
    task = formulas.teacher(7, 2000, False, seed=7, terms=50)
    assert terms(find(task.x, task.y, degree=6)) == task.terms


def test_half_a_million_terms_need_no_matrix():
    task = formulas.teacher(54, 500, False, seed=7)
    tracemalloc.start()
    found = find(task.x, task.y, degree=6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert terms(found) == task.terms
    assert peak < 150e6  # the matrix would take 2 GB


def test_noise_in_the_inputs_adds_no_terms():
    tasks = formulas.lorenz(seed=7, state_noise=0.01)
    found = find(tasks[0].x, np.stack([task.y for task in tasks], 1), degree=5)
    assert not found.origin.any()
    for coeffs, task in zip(found.coeffs.T, tasks, strict=True):
        assert set(map(tuple, found.exponents[coeffs != 0])) == task.terms


@pytest.mark.parametrize("units", [[0.01, 100, 1], [1e30, 1e-30, -7]])
def test_units_change_the_coefficients_alone(table, units):
    x, y = table[0], table[1] + table[2]
    plain, scaled = find(x, y), find(x * units, 1e-9 * y)
    np.testing.assert_array_equal(scaled.exponents, plain.exponents)
    assert_close(scaled.predict(x * units), 1e-9 * plain.predict(x), 1e-9)


def test_only_the_inputs_that_gain_by_it_are_centred(rng):
    x = rng.uniform([280, 1], [320, 3], (200, 2))
    found = find(x, 3 * (x[:, 0] - 300) ** 2 * x[:, 1], names=["T", "p"])
    assert found.formula() == "3·(T - 300)^2·p"
    assert found.predict([310, 2]) == pytest.approx(600)


def test_the_formula_as_printed_keeps_the_fit(rng):
    x = rng.uniform(280, 320, (200, 1))
    y = 3 * (x[:, 0] - 311.7) ** 2 + 0.01 * rng.normal(size=200)
    found = find(x, y)
    printed = eval(found.formula().replace("·", "*").replace("^", "**"), {"x0": x[:, 0]})
    assert np.mean((printed - y) ** 2) < 1.02 * found.error < 2e-4
    assert len(found.formula(digits=2)) < len(found.formula())


def test_each_output_has_its_own_terms_and_sizes(table):
    x, y, _ = table
    found = find(x, np.c_[y, 4 * x[:, 2] ** 3, 0 * y + 7])
    assert found.formula().splitlines() == ["2·x0^2 - 1·x1·x2", "4·x2^3", "7"]
    assert found.sizes(1)[1].formula() == "4·x2^3"
    assert found.coeffs.shape == found.standard_errors.shape == (4, 3)
    assert find(x, y[:, None]).predict(x).shape == (200, 1)
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [12, 200])  # there are 35 terms
def test_data_without_noise_gives_the_law_and_no_more(table, dtype, rows):
    x, y, _ = (each[:rows].astype(dtype) for each in table)
    assert find(x, y).formula() == "2·x0^2 - 1·x1·x2"


@pytest.mark.parametrize(
    "weights",
    [[0, 0, 0, 0], [0, 0, 0, 7], [1, 0, 0, 0], [-3, 0, 0, 0], [2, 0, 0, 32], [1, 1, 0, 0]],
)
def test_a_constant_repeated_or_collinear_column_is_left_out(table, weights):
    x, y, noise = table
    found = find(np.c_[x, x @ weights[:3] + weights[3]], y + noise)
    assert terms(found) == {(*term, 0) for term in LAW}


def test_flags_are_not_raised_to_powers(rng):
    flags = rng.integers(0, 2, (100, 3)).astype(bool)
    assert find(flags, 3 * flags[:, 0] * flags[:, 1] + flags[:, 2]).formula() == "3·x0·x1 + 1·x2"


def test_a_flag_is_not_centred(rng):
    flag, x = rng.random(200) < 0.4, rng.uniform(1, 5, 200)
    found = find(np.c_[flag, x], (flag - 0.4) ** 2 * (x - 3))
    assert found.origin.tolist() == [0, 3] and found.exponents[:, 0].max() == 1


def test_the_formula_lists_its_terms_as_the_coefficients_do(rng):
    x = rng.uniform(0, [1, 1000], (100, 2))
    found = find(x, 50 * x[:, 0] + 2 * x[:, 1] ** 2)
    assert found.formula() == "2·x1^2 + 50·x0"
    assert_close(found.coeffs, np.array([2, 50]))


def test_a_long_formula_of_centred_inputs_is_found_in_full(rng):
    task = formulas.teacher(7, 1000, False, seed=3, terms=25)
    found = find(task.x + 100, task.y, degree=6)
    assert set(found.origin) == {100} and set(map(tuple, found.exponents)) == task.terms


@pytest.mark.parametrize("rows", [1, 5, 30, 300])
def test_noise_alone_gives_its_mean(rng, rows):
    for _ in range(5):
        x, y = rng.normal(size=(rows, 6)), rng.normal(size=rows)
        found = find(x, y)
        assert not found.exponents.any()
        assert found.predict(x) == pytest.approx(y.mean())


def test_constant_inputs_or_targets_give_a_constant(table):
    x, y, _ = table
    assert find(0 * x + 1, y).predict(x) == pytest.approx(y.mean())
    assert [find(x, 0 * y + level).formula() for level in (0, 3.3)] == ["0", "3.3"]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x, y: find(np.where(x == x[3, 1], np.nan, x), y), "x must be finite, but row 3"),
        (lambda x, y: find(x, np.r_[np.inf, y[1:]]), "y must be finite, but row 0"),
        (lambda x, y: find(pd.DataFrame(x).assign(town="Ely"), y), "numbers only.*Ely"),
        (lambda x, y: find(pd.DataFrame(x, dtype="Float64").mask(x > 2), y), "none missing"),
        (lambda x, y: find(1j * x, y), "real"),
        (lambda x, y: find(x[:, 0], y), r"\[rows, n\]"),
        (lambda x, y: find(x, y[1:]), "199"),
        (lambda x, y: find(x[:0], y[:0]), r"\(0, 3\)"),
        (lambda x, y: find(x, y, names=["a"]), "3 columns, but there are 1 names"),
        (lambda x, y: find(x, y, degree=0), "degree"),
        (lambda x, y: find(x[:, :1] ** np.linspace(1, 9, 400), y), "terms, past the limit"),
        (lambda x, y: find(1e200 * x, y), "rescale"),
        (lambda x, y: find(x, y).predict(x[:, :2]), r"\[\.\.\., 3\]"),
    ],
)
def test_bad_input_is_named(table, call, message):
    with pytest.raises(ValueError, match=message):
        call(*table[:2])


def test_a_data_frame_gives_the_names_and_is_read_by_them(table):
    frame, y = pd.DataFrame(table[0], columns=["v", "m", "h"]), table[1]
    found, model = find(frame, y), reglab.SparsePolynomial().fit(frame, y)
    assert found.formula() == model.formula() == "2·v^2 - 1·m·h"
    assert_close(found.predict(frame.assign(y=y)[["y", "h", "m", "v"]]), y, 1e-12)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["h", "m", "v"]])


def test_the_regressor_passes_scikit_learns_checks():
    check_estimator(reglab.SparsePolynomial(), on_skip=None)


def test_the_regressor_works_in_pipelines_and_searches(table):
    frame, y = pd.DataFrame(table[0], columns=["v", "m", "h"]), table[1] + table[2]
    scaler = StandardScaler(with_mean=False).set_output(transform="pandas")
    pipeline = make_pipeline(scaler, reglab.SparsePolynomial())
    assert cross_val_score(pipeline, frame, y, cv=3).min() > 0.9999
    search = GridSearchCV(pipeline, {"sparsepolynomial__degree": [1, 2]}, cv=3).fit(frame, y)
    assert search.best_params_ == {"sparsepolynomial__degree": 2}
    assert search.best_estimator_[-1].formula().endswith("·m·h")
