import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from helpers import assert_close, assert_finite, assert_matches

import poissonrf

KEY = jax.random.key(0)
RATES = np.array([0.05, 0.3, 1.0, 2.5, 0.7])


def noise(rng, rates, features):
    return (rng.poisson(rates, (features, len(rates))) - rates) / np.sqrt(rates)


def naive_features(a, xi, order=2):
    tuples = np.array(list(itertools.permutations(range(a.shape[-1]), order)))
    return a[:, tuples].prod(-1) @ xi[:, tuples].prod(-1).T


def naive_add_one(a, xi, rates):
    """Recomputes F with each count raised by one."""
    raised = [naive_features(a, xi + step) for step in np.diag(rates**-0.5)]
    return jnp.stack(raised, -1) - naive_features(a, xi)[..., None]


def naive_energy(a, xi, rates):
    return (naive_add_one(a, xi, rates) ** 4).mean(1) @ rates


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_features_match_enumeration(rng, order):
    xi = noise(rng, RATES, 7)
    assert_matches(
        lambda a: poissonrf.features(a, xi, order),
        lambda a: naive_features(a, xi, order),
        rng.normal(size=(3, 5)),
    )


def test_add_one_and_energy_match_recomputation(rng):
    a, xi, atoms = rng.normal(size=(6, 5)), noise(rng, RATES, 7), np.array([4, 0, 2])
    assert_matches(
        lambda a: poissonrf.add_one(a, xi, RATES, atoms),
        lambda a: naive_add_one(a, xi, RATES)[..., atoms],
        a,
    )
    assert_matches(
        lambda a: poissonrf.energy(a, xi, RATES), lambda a: naive_energy(a, xi, RATES), a
    )


def test_variance_and_expected_energy_match_quadrature(rng):
    rates = np.array([0.1, 0.5, 1.2])
    counts = np.array(list(itertools.product(range(22), repeat=3)))
    chances = scipy.stats.poisson.pmf(counts, rates).prod(1)
    xi, a = (counts - rates) / np.sqrt(rates), rng.normal(size=(4, 3))
    assert_matches(poissonrf.variance, lambda a: naive_features(a, xi) ** 2 @ chances, a)
    assert_matches(
        lambda a: poissonrf.expected_energy(a, rates),
        lambda a: naive_add_one(a, xi, rates) ** 4 @ rates @ chances,
        a,
    )


@pytest.mark.parametrize("size", [1, 2, 5])
def test_the_sampled_energy_is_unbiased(rng, size):
    a, xi = rng.normal(size=(1, 5)), noise(rng, RATES, 7)
    draws = jax.jit(lambda a: poissonrf.sampled_energy(a, xi, RATES, KEY, size))(a.repeat(8000, 0))
    exact = poissonrf.energy(a, xi, RATES)[0]
    assert abs(draws.mean() - exact) < 4 * draws.std() / 8000**0.5 + 1e-4 * exact
    assert (draws.std() < 1e-4 * exact) == (size == 5)


@pytest.mark.parametrize("rate", [1e-4, 0.03, 1.0])
def test_float32_survives_a_dominant_coefficient(rng, rate):
    rates = rate * rng.uniform(1, 10, 32)
    xi = noise(rng, rates, 512)
    a = rng.normal(size=(32, 32)) + 300 * np.eye(32)
    kernels = a[:, :, None] * a[:, None] * (1 - np.eye(32))
    differences = 2 * np.einsum("brk,fk->bfr", kernels, xi) / np.sqrt(rates)
    expected = 3 * (kernels**2).sum(-1) ** 2 + kernels**4 @ (1 / rates)
    outputs = np.einsum("bjk,fj,fk->bf", kernels, xi, xi, optimize=True)
    assert_close(list(poissonrf.features(a, xi)), list(outputs), 1e-3)
    for actual, wanted in [
        (poissonrf.variance(a), 2 * (kernels**2).sum((1, 2))),
        (poissonrf.energy(a, xi, rates), (differences**4).mean(1) @ rates),
        (poissonrf.expected_energy(a, rates), expected @ (16 / rates)),
    ]:
        np.testing.assert_allclose(actual, wanted, rtol=1e-3)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_centred_counts_have_mean_zero_and_variance_one(impl):
    rates = np.array([0.1, 3.0, 50.0, 1e4])
    xi = poissonrf.center(
        poissonrf.sample_counts(jax.random.key(0, impl=impl), rates, 40_000), rates
    )
    np.testing.assert_allclose(xi.mean(0), 0, atol=0.02)
    np.testing.assert_allclose(xi.var(0), 1, atol=0.06)


def test_equal_rates_give_the_active_count():
    assert -np.expm1(-np.array(poissonrf.equal_rates(128, 4))).sum() == pytest.approx(4)


def test_the_default_penalty_is_the_energy_at_unit_variance(rng):
    h, xi = rng.normal(size=(4, 3)), noise(rng, RATES, 7)

    def reference(params):
        a = h @ params["kernel"] + params["bias"]
        variances = 2 * naive_features(a**2, np.ones((1, 5)))[:, 0]
        return (naive_energy(a, xi, RATES) / variances**2).mean()

    params = {"kernel": rng.normal(size=(3, 5)), "bias": rng.normal(size=5)}
    assert_matches(lambda p: poissonrf.penalty(p, h, xi=xi, rates=RATES)[0], reference, params)


def test_the_specified_penalty_stops_the_gradient_of_its_denominator(rng):
    h, xi = rng.normal(size=(4, 3)), noise(rng, RATES, 7)
    spec = poissonrf.Spec(energy="sampled", normalize=False, samples=5, variance_weight=3)

    def reference(params):
        a = h @ params["kernel"] + params["bias"]
        v = naive_features(a, xi).var()
        return (
            naive_energy(a, xi, RATES).mean() / (jax.lax.stop_gradient(v) ** 2 + 1e-8)
            + 3 * (v - 1) ** 2
        )

    params = {"kernel": 0.3 * rng.normal(size=(3, 5)), "bias": np.zeros(5)}
    assert_matches(
        lambda p: poissonrf.penalty(p, h, spec, xi=xi, rates=RATES, key=KEY)[0], reference, params
    )


@pytest.mark.parametrize("spec", poissonrf.PRESETS.values())
def test_the_layer_starts_near_unit_variance_and_is_safe_on_a_blank_input(rng, spec):
    layer = poissonrf.PoissonFeatures(256, poissonrf.equal_rates(32, 16), spec)
    h = rng.normal(size=(64, 20))
    y, variables = jax.jit(layer.init_with_output)(KEY, h)
    assert 0.7 < y.var() < 1.4

    def total(params, h):
        bound = layer.bind(variables | {"params": params})
        return bound(h).sum() + bound.penalty(h, key=KEY)[0]

    assert_finite(jax.jit(jax.grad(total, (0, 1)))(variables["params"], 0 * h))


@pytest.mark.parametrize("rate", [0, -1, np.nan, 1e8])
def test_a_rate_that_cannot_be_sampled_is_refused(rate):
    with pytest.raises(ValueError, match="rates"):
        poissonrf.sample_counts(KEY, np.array([1.0, rate]), 4)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda a, xi: poissonrf.features(a, xi[:, :4]), "xi must"),
        (lambda a, xi: poissonrf.features(a, xi, 0), "order"),
        (lambda a, xi: poissonrf.energy(a, xi, RATES[:4]), "rates must"),
        (lambda a, xi: poissonrf.add_one(a, xi, RATES, [5]), "atoms must"),
        (lambda a, xi: poissonrf.sampled_energy(a, xi, RATES, KEY, 6), "size"),
        (lambda a, xi: poissonrf.equal_rates(8, 8), "active"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((2, 5)), np.ones((3, 5)))
