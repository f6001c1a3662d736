"""The supremum audit, and formulas."""

import jax
import numpy as np
import pytest
from helpers import assert_close

import bhreg

KEY = jax.random.key(0)


def known_suprema(rng):
    """Bases, columns of coefficients, and their suprema on the torus."""
    # Positive coefficients peak at z = 1. Negating some variables hides that peak elsewhere.
    basis = bhreg.full_basis(5, 6, 2)
    positive = rng.uniform(0.1, 1, (len(basis), 2))
    signs = (-1.0) ** (basis.exponents() @ rng.integers(0, 2, (5, 2)))
    yield basis, positive * signs, positive.sum(0)
    # With independent exponents, the terms' phases can all be lined up.
    basis = bhreg.basis_from_exponents(3 * np.eye(6, dtype=int) + 5 * np.eye(6, k=1, dtype=int))
    coeffs = 1e-20 * rng.normal(size=6)
    yield basis, coeffs, np.abs(coeffs).sum()
    # |1 + z − z²|² = 1 + 4 sin²θ, which stays under the square of ‖c‖₁ = 3.
    yield bhreg.basis_from_exponents([[0], [1], [2]]), np.array([1.0, 1, -1]), 5**0.5


@pytest.mark.parametrize("case", range(3))
def test_sup_bounds_bracket_a_known_supremum(rng, case):
    basis, coeffs, supremum = list(known_suprema(rng))[case]
    lower, upper = bhreg.sup_bounds(coeffs, KEY, basis)
    assert np.all((0.98 * supremum <= lower) & (lower <= supremum) & (supremum <= upper))


def test_ascent_finds_far_more_than_random_probes(rng):
    basis = bhreg.full_basis(32, 8, 2)
    coeffs = rng.normal(size=len(basis))
    lower, upper = bhreg.sup_bounds(coeffs, KEY, basis, starts=8, rounds=2)
    assert (
        2.5 * bhreg.worst_response(coeffs, KEY, basis) < lower < upper < np.abs(coeffs).sum() / 1.5
    )


def test_the_ratio_falls_to_that_of_the_worst_response(rng):
    basis = bhreg.full_basis(2, 3, 2)
    coeffs = rng.normal(size=(4, 2))
    z = np.exp(1j * np.linspace(0, 2 * np.pi, 1000))
    suprema = np.abs(z[:, None] ** basis.exponents()[:, 0] @ coeffs).max(0)
    ratios = np.linalg.norm(coeffs, 1.5, axis=0) / suprema
    curve = bhreg.ratio_curve(coeffs, KEY, basis, 1000)
    assert curve.shape == (1000, 2)
    assert (np.diff(curve, axis=0) <= 0).all()
    assert (curve[0] > curve[-1]).all()
    assert_close(
        [curve[-1], bhreg.worst_response(coeffs, KEY, basis, 1000)], [ratios, suprema], 1e-3
    )
    assert_close(bhreg.diagnostics(coeffs, KEY, basis, bhreg.Spec())["ratio"], ratios.mean(), 1e-3)
    few = bhreg.diagnostics(coeffs, KEY, basis, bhreg.Spec(validation_probes=1))
    assert few["ratio"] > 1.01 * ratios.mean()


def test_a_polynomial_prints_as_terms():
    basis = bhreg.basis_from_exponents(
        [[0] * 5, [0, 3, 0, 0, 5], [11, 0, 1, 0, 0], [1, 0, 0, 0, 0]]
    )
    assert bhreg.formula([0.25, 0.82, -0.5, 0], basis) == "0.82·h1^3·h4^5 - 0.5·h0^11·h2 + 0.25"
    assert bhreg.formula(np.zeros(4), basis) == "0"
    assert bhreg.formula(np.float32([0.82, 0, 0, -2]), basis) == "-2·h0 + 0.82"
    assert bhreg.formula([1013.25, 0, 0, 2], basis, digits=3) == "1.01e+03 + 2·h0"
    text = bhreg.formula([0, 2, 0, 1], basis, names=list("Tabcd"), origin=[300.15, -1, 0, 0, 0])
    assert text == "2·(a + 1)^3·d^5 + 1·(T - 300.15)"


@pytest.mark.parametrize("dtype", [np.float16, np.int64, np.float32, np.float64])
def test_a_formula_as_printed_gives_the_values(rng, dtype):
    basis = bhreg.full_basis(2, 3, 2, lower_degrees=True)
    coeffs = (1013.25 * rng.normal(size=len(basis))).astype(dtype)
    h, origin = rng.normal(size=(9, 2)), rng.normal(size=2)
    code = bhreg.formula(coeffs, basis, origin=origin).replace("·", "*").replace("^", "**")
    expected = np.prod((h - origin)[:, None] ** basis.exponents(), -1) @ coeffs.astype(float)
    tolerance = 1e-14 if coeffs.itemsize == 8 else 2e-7
    assert_close(eval(code, {"h0": h[:, 0], "h1": h[:, 1]}), expected, tolerance)
