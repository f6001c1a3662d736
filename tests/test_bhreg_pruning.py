"""Pruning, and its search for sets of terms."""

import itertools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_close

import bhreg
from bhreg.selection import best_subsets

BASIS = bhreg.full_basis(2, 3, 2, lower_degrees=True)
LOSSES = {"default": {}, "given": {"loss": jax.tree_util.Partial(lambda p, y: (p - y) ** 2)}}
either_loss = pytest.mark.parametrize("options", LOSSES.values(), ids=LOSSES)


def design(h, basis=BASIS):
    return np.prod(np.asarray(h, float)[:, None] ** basis.exponents(), -1)


def least_squares(x, y):
    norms = np.linalg.norm(x, axis=0)
    return (np.linalg.lstsq(x / norms, y)[0].T / norms).T


def table(rng, noise=0.01):
    u = rng.uniform(-1, 1, (400, 2))
    return u, 2 * u[:, 0] * u[:, 1] + u[:, 1] ** 3 + noise * rng.normal(size=400)


def prune(h, y, coeffs=None, basis=BASIS, **options):
    if coeffs is None:
        coeffs = least_squares(design(h[:300], basis), y[:300])
    return bhreg.prune(coeffs, basis, (h[:300], y[:300]), (h[300:], y[300:]), **options)


def powers(pruned):
    return pruned.basis.exponents().tolist()


@either_loss
@pytest.mark.parametrize("seed", range(8))
def test_units_and_the_targets_offset_change_nothing(seed, options):
    rng = np.random.default_rng(seed)
    u, y = table(rng)
    units, scale = 10 ** rng.uniform(-12, 12, 2), 10 ** rng.uniform(-12, 12)
    offset = rng.choice([-1, 1]) * 10 ** rng.uniform(0, 3)
    for shift, constant in [(0, []), (offset, [[0, 0]])]:
        h, target = u * units, scale * (y + shift)
        pruned = prune(h, target, max_terms=rng.choice([2, 4, 32]) + len(constant), **options)
        assert powers(pruned) == [[1, 1], [0, 3], *constant]
        x = design(u, pruned.basis)
        expected = scale * x @ least_squares(x[:300], y[:300] + shift)
        assert_close(bhreg.evaluate(pruned.coeffs, h, pruned.basis), expected, 1e-5)


@either_loss
@pytest.mark.parametrize("max_terms", [2, 4, 32])
def test_badly_trained_and_correlated_terms_are_sorted_out(rng, max_terms, options):
    basis, h = bhreg.full_basis(3, 3, 2, lower_degrees=True), rng.uniform(size=(400, 3))
    h = [1, 0, 0] + h * [9, 30, 100]
    y = h[:, 0] * h[:, 1] ** 2 / 2 + 9.81 * h[:, 0] * h[:, 2]
    pruned = prune(h, y, rng.normal(size=len(basis)), basis, max_terms=max_terms, **options)
    assert powers(pruned) == [[1, 0, 1], [1, 2, 0]]
    assert_close(pruned.coeffs, np.array([9.81, 0.5]), 1e-6)


def test_heavy_tails_hide_no_term(rng):
    for _ in range(10):
        h = rng.lognormal(sigma=1.5, size=(400, 2))
        y = 2 * h[:, 0] * h[:, 1] + h[:, 1] ** 3 + 5
        assert powers(prune(h, y, rng.normal(size=10))) == [[0, 3], [1, 1], [0, 0]]


@either_loss
def test_the_constant_counts_as_a_term(rng, options):
    u, y = table(rng)
    assert powers(prune(u, y + 5, max_terms=1, **options)) == [[0, 0]]
    pruned = prune(u, y + 5, max_terms=2, **options)
    assert powers(pruned) == [[1, 1], [0, 0]]
    assert list(pruned.validation_losses) == [1, 2]
    for flat in (0, 7):
        pruned = prune(u, 0 * y + flat, np.ones(10), **options)
        assert powers(pruned) == [[0, 0]]
        assert pruned.coeffs[0] == pytest.approx(flat)


def test_the_loss_reported_is_that_of_the_polynomial_returned(rng):
    h = rng.uniform(-1, 1, (400, 2)) + np.array([2000, 0])
    y = h[:, 0] ** 2 + h[:, 1]
    pruned = prune(h, y)
    errors = np.asarray(bhreg.evaluate(pruned.coeffs, h[300:], pruned.basis), float) - y[300:]
    assert pruned.validation_losses[len(pruned.terms)] == pytest.approx(np.mean(errors**2))
    assert powers(pruned) == [[2, 0], [0, 1]]


@pytest.mark.parametrize("options", [{}, pytest.param(LOSSES["given"], marks=pytest.mark.thorough)])
def test_outputs_share_their_terms_and_useless_columns_are_safe(rng, options):
    u, y = table(rng, noise=0)
    h = np.c_[u, np.zeros(400), np.full(400, 0.1), 3 * u[:, 0]]
    basis = bhreg.full_basis(5, 3, 2, lower_degrees=True)
    pruned = prune(h, np.c_[y, u[:, 0] ** 2], np.zeros((len(basis), 2)), basis, **options)
    assert len(pruned.terms) == 3
    assert_close(design(h, pruned.basis) @ pruned.coeffs, np.c_[y, u[:, 0] ** 2], 1e-5)


def test_only_the_largest_contributions_are_candidates(rng):
    basis, h = bhreg.full_basis(12, 2, 2), rng.uniform(-1, 1, (400, 12))
    h[:, 0] *= 1e-3  # so that its terms have the largest coefficients and the least effect
    coeffs = np.where(basis.exponents()[:, 0], 10, 1)
    pruned = prune(h, h[:, 0] * h[:, 1], coeffs, basis, max_terms=4)
    assert not pruned.basis.exponents()[:, 0].any()


def test_a_single_output_is_not_broadcast_against_its_targets(rng):
    u, y = table(rng)
    assert prune(u, y, np.ones((10, 1))).coeffs.shape == (2, 1)
    for wrong in (lambda p, y: (p - y) ** 2, lambda p, y: jnp.mean((p[:, 0] - y) ** 2)):
        with pytest.raises(ValueError, match="a loss for each of"):
            prune(u, y, np.ones((10, 1)), loss=wrong)
    with pytest.raises(ValueError, match="targets must have shape"):
        prune(u, y, np.ones((10, 2)))
    with pytest.raises(ValueError, match="validation has 100 points"):
        prune(u, y[:301])
    with pytest.raises(ValueError, match="NaN or infinite"):
        prune(u, y, loss=lambda p, y: jnp.log(p - y - 100))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    "which, row, message",
    [
        (0, 7, "points of train"),
        (1, 0, "targets of train"),
        (1, 350, "validation"),
        (2, 3, "coeffs"),
    ],
)
def test_what_is_not_finite_is_refused(rng, which, row, message, bad):
    arguments = *table(rng), np.ones(10)
    arguments[which][row] = bad
    with pytest.raises(ValueError, match=f"{message} must be finite, but row {row % 300}"):
        prune(*arguments)


def test_the_search_finds_the_best_subsets_of_correlated_columns(rng):
    x = design(rng.uniform(1, 3, (60, 2)))[:, 1:]
    y = x[:, [2, 4, 7]] @ rng.normal(size=(3, 2)) + 0.01 * rng.normal(size=(60, 2))

    def error(columns):
        return np.linalg.lstsq(np.c_[x[:, list(columns)], np.ones(60)], y)[1].sum()

    expected = [min(itertools.combinations(range(9), size), key=error) for size in range(4)]
    found = best_subsets(x, y, 3, intercept=True, exact=0)
    assert [tuple(sorted(columns)) for columns in found] == expected


def test_pruning_finds_the_true_terms_and_their_least_squares_fit(rng):
    basis = bhreg.full_basis(5, 6, 2)
    h = np.asarray(bhreg.normalize(rng.uniform(-1, 1, (600, 5))))
    design = np.prod(h[:, None] ** basis.exponents(), -1)
    true = np.zeros(len(basis))
    true[[30, 4, 17]] = [3, -2, 1]
    y = design @ true + 0.01 * rng.normal(size=600)
    rough = true + 0.1 * rng.normal(size=len(basis))
    pruned = bhreg.prune(rough, basis, (h[:300], y[:300]), (h[300:], y[300:]))
    assert pruned.terms.tolist() == np.argsort(-np.abs(true) * design.std(0))[:3].tolist()
    np.testing.assert_array_equal(pruned.basis.exponents(), basis.exponents()[pruned.terms])
    assert_close(pruned.coeffs, np.linalg.lstsq(design[:300, pruned.terms], y[:300])[0], 1e-3)


def test_pruning_refits_any_loss_with_more_terms_than_examples(rng):
    basis = bhreg.full_basis(8, 2, 2)
    h = rng.uniform(-1, 1, (330, 8))
    y = (h[:, 0] * h[:, 1] > 0).astype(int)
    rough = 0.01 * rng.normal(size=(len(basis), 2)) + np.outer(
        (basis.exponents()[:, :2] == 1).all(1), [0, 0.1]
    )
    loss = jax.tree_util.Partial(optax.softmax_cross_entropy_with_integer_labels)
    pruned = bhreg.prune(rough, basis, (h[:30], y[:30]), (h[30:], y[30:]), loss=loss)
    assert len(pruned.basis) == 1
    assert loss(bhreg.evaluate(pruned.coeffs, h, pruned.basis), y).mean() < 0.05
    # With a tenth of the held-out labels wrong, a confident fit is calmed and not thrown away.
    noisy = y[30:] ^ (np.arange(300) % 10 == 0)
    pruned = bhreg.prune(400 * rough, basis, (h[:30], y[:30]), (h[30:], noisy), loss=loss)
    assert pruned.validation_losses[len(pruned.terms)] < 0.6


@pytest.mark.thorough
def test_half_a_million_terms_are_pruned_in_bounded_memory(rng):
    basis, h = bhreg.full_basis(32, 16, 3), rng.uniform(-1, 1, (16_384, 32))
    coeffs = 1e-6 * rng.normal(size=len(basis))
    coeffs[[5, 400_000]] = 1
    y = design(h, basis.subset([5, 400_000])).sum(1)
    tracemalloc.start()
    pruned = bhreg.prune(coeffs, basis, (h, y), (h, y), max_terms=32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted(pruned.terms) == [5, 400_000]
    assert peak < 2**28
