import functools
import itertools
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from helpers import assert_close, assert_finite, assert_matches, thorough

import poissonrf
from poissonrf import devices, sampling

KEY = jax.random.key(0)
RATES = np.array([0.05, 0.3, 1.0, 2.5, 0.7])


@pytest.fixture(autouse=True)
def full_precision():
    """The references are in float64, and a GPU would round the layers' ordinary products."""
    with jax.default_matmul_precision("highest"):
        yield


def noise(rng, rates, features):
    return (rng.poisson(rates, (features, len(rates))) - rates) / np.sqrt(rates)


def naive_features(a, xi, order=2):
    tuples = np.array(list(itertools.permutations(range(a.shape[-1]), order)))
    return a[:, tuples].prod(-1) @ xi[:, tuples].prod(-1).T


def naive_pairs(matrices, xi):
    pairs = itertools.permutations(range(xi.shape[1]), 2)
    return sum(matrices[:, j, k, None] * xi[:, j] * xi[:, k] for j, k in pairs)


def naive_add_one(a, xi, rates, f=naive_features):
    """Recomputes F with each count raised by one."""
    raised = [f(a, xi + step) for step in np.diag(rates**-0.5)]
    return jnp.stack(raised, -1) - f(a, xi)[..., None]


def naive_energy(a, xi, rates, f=naive_features):
    return (naive_add_one(a, xi, rates, f) ** 4).mean(1) @ rates


def kernel_case(name, atoms):
    """The shape of one example's values, the kernel made from them, and its F by enumeration."""
    match name:
        case "full":
            return (atoms, atoms), poissonrf.Full, naive_pairs
        case ("rank", rank):
            signs = (1.0, -1.0, 0.5)[:rank]
            return (
                (rank, atoms),
                lambda a: poissonrf.LowRank(a, signs),
                lambda a, xi: naive_pairs(jnp.einsum("l,blj,blk->bjk", np.array(signs), a, a), xi),
            )
        case ("order", order):
            return (
                (atoms,),
                lambda a: poissonrf.Product(a, order),
                functools.partial(naive_features, order=order),
            )


PAIR_KERNELS = [("order", 2), ("rank", 2), ("rank", 3), "full"]
KERNELS = [*PAIR_KERNELS, ("order", 1), ("order", 3), ("order", 4)]
LARGER = [("rank", 3), ("order", 4)]  # they take the paths of the sizes below them


@pytest.fixture(params=["CPU", "ACCELERATOR"])
def either_device(request, monkeypatch):
    tuning = getattr(devices, request.param)
    monkeypatch.setattr(devices, "tuning", lambda: tuning)


@pytest.mark.parametrize(
    "name, tuning",
    [
        *((name, devices.ACCELERATOR) for name in KERNELS if name not in LARGER),
        *(thorough(name, devices.ACCELERATOR) for name in LARGER),
        (("order", 2), devices.CPU),
        (("rank", 2), devices.CPU._replace(held=70)),  # in chunks
    ],
    ids=lambda x: str(getattr(x, "adapts", x)),
)
def test_features_and_differences_match_enumeration(rng, monkeypatch, name, tuning):
    monkeypatch.setattr(devices, "tuning", lambda: tuning)
    shape, kernel, f = kernel_case(name, 5)
    xi, atoms = noise(rng, RATES, 7), np.array([4, 0, 2])

    def fast(a):
        k = kernel(a)
        return (
            poissonrf.features(k, xi),
            poissonrf.add_one(k, xi, RATES, atoms),
            poissonrf.energy(k, xi, RATES),
        )

    def reference(a):
        return f(a, xi), naive_add_one(a, xi, RATES, f)[..., atoms], naive_energy(a, xi, RATES, f)

    assert_matches(fast, reference, rng.normal(size=(6, *shape)))
    assert [y.shape for y in jax.eval_shape(fast, np.ones(shape))] == [(7,), (7, 3), ()]


@pytest.mark.parametrize("name", [thorough(k) if k in LARGER else k for k in KERNELS], ids=str)
def test_variance_and_expected_energy_match_quadrature(rng, name):
    rates = np.array([0.02, 0.05, 0.1, 0.2, 0.07])
    counts = np.array([c for c in itertools.product(range(11), repeat=5) if sum(c) < 13])
    chances = scipy.stats.poisson.pmf(counts, rates).prod(1)
    shape, kernel, f = kernel_case(name, 5)
    xi, a = (counts - rates) / np.sqrt(rates), rng.normal(size=(2, *shape))
    assert_matches(lambda a: poissonrf.variance(kernel(a)), lambda a: f(a, xi) ** 2 @ chances, a)
    assert_close(
        jax.jit(lambda a: poissonrf.variance(poissonrf.normalize(kernel(a))))(1e15 * a), np.ones(2)
    )
    if name in PAIR_KERNELS:
        assert_matches(
            lambda a: poissonrf.expected_energy(kernel(a), rates),
            lambda a: naive_add_one(a, xi, rates, f) ** 4 @ rates @ chances,
            a,
        )


def test_the_expected_energy_nearly_meets_its_floor_and_never_passes_it(rng):
    rates = np.array(poissonrf.rates_for(64, 8, spread=100))
    a = np.concatenate([np.sqrt(rates)[None], np.sqrt(rates) * rng.lognormal(0, 0.3, (100, 64))])
    ratios = poissonrf.expected_energy(poissonrf.normalize(a), rates) / poissonrf.energy_floor(
        rates
    )
    assert 1 <= ratios.min() == ratios[0] < 1.01


@pytest.mark.parametrize(
    "name, size, weights",
    [
        (("order", 2), 2, None),
        (("order", 2), 5, None),
        (("order", 2), 3, np.array([50.0, 1, 3, 2, 1])),
        (("order", 3), 1, "importance"),
        (("rank", 2), 2, "importance"),
        ("full", 2, "importance"),
    ],
    ids=str,
)
def test_the_sampled_energy_is_unbiased(rng, name, size, weights):
    shape, kernel, _ = kernel_case(name, 5)
    a, xi = rng.normal(size=(1, *shape)), noise(rng, RATES, 7)

    @jax.jit
    def estimates(k):
        chosen = poissonrf.importance(k, RATES) if isinstance(weights, str) else weights
        return poissonrf.sampled_energy(k, xi, RATES, KEY, size, weights=chosen), poissonrf.energy(
            k, xi, RATES
        )[0]

    draws, exact = estimates(kernel(a.repeat(8000, 0)))
    assert abs(draws.mean() - exact) < 4 * draws.std() / 8000**0.5 + 1e-4 * exact
    assert (draws.std() < 1e-4 * exact) == (size == 5)


def test_atoms_are_included_with_exactly_their_chances():
    chances = sampling.inclusion_probabilities(np.array([1.0, 90, 3, 9, 2]), 5, 3)
    assert_close(chances, np.array([1 / 6, 1, 1 / 2, 1, 1 / 3]))
    draws = jax.vmap(lambda key: sampling.systematic(key, chances, 3))(
        jax.random.split(KEY, 20_000)
    )
    assert (np.diff(draws) > 0).all()
    assert_close(np.bincount(draws.ravel()) / 20_000, chances, 0.01)


def test_the_sparse_path_matches_the_dense_one(rng):
    rates = np.array(poissonrf.rates_for(40, 2, spread=10))
    xi = noise(rng, rates, 30)
    sparse = poissonrf.sparsify(xi, rates)
    assert len(sparse.values) < xi.size / 4

    def everything(xi, a):
        return (
            poissonrf.features(a, xi),
            poissonrf.add_one(a, xi, rates, [3]),
            poissonrf.energy(a, xi, rates),
        )

    assert_matches(
        functools.partial(everything, sparse),
        functools.partial(everything, xi),
        rng.normal(size=(2, 3, 40)),
    )
    assert np.isnan(poissonrf.features(np.ones(40), poissonrf.sparsify(xi + 100, rates))).all()


@pytest.mark.parametrize("order", [3, 4])
@pytest.mark.parametrize("rate", [1e-4, 0.1])
def test_high_orders_survive_a_dominant_coefficient(rng, order, rate):
    a, xi = rng.normal(size=(8, 8)) + 300 * np.eye(8), noise(rng, np.full(8, rate), 16)
    xi[:8] += np.eye(8) / rate**0.5
    errors = poissonrf.features(a, xi, order) - naive_features(a, xi, order)
    assert (np.abs(errors) < 1e-5 * naive_features(np.abs(a), np.abs(xi), order)).all()


@pytest.mark.parametrize("dominant", [0, 3])
def test_order_3_survives_several_jumps_and_several_dominant_coefficients(rng, dominant):
    a, xi = rng.normal(size=(16, 24)), noise(rng, np.full(24, 0.002), 64)
    a[:, :dominant] *= 300
    xi[np.arange(64)[:, None], rng.integers(0, 24, (64, 3))] = 0.998 / 0.002**0.5
    errors = jax.jit(poissonrf.features, static_argnums=2)(a, xi, 3) - naive_features(a, xi, 3)
    assert (np.abs(errors) < 1e-5 * naive_features(np.abs(a), np.abs(xi), 3)).all()


def test_a_large_batch_is_accurate_at_any_default_precision(rng):
    rates = np.array(poissonrf.rates_for(256, 1))
    a, xi = rng.normal(size=(512, 256)), noise(rng, rates, 1024)
    a[:, 0] *= 300
    with jax.default_matmul_precision("bfloat16"):
        outputs = jax.jit(poissonrf.features)(a, xi)
    assert_close(list(np.asarray(outputs)), list((a @ xi.T) ** 2 - a**2 @ xi.T**2), 1e-3)


@pytest.mark.parametrize("excess", [0, 10, 100, 1e5])
def test_order_2_is_accurate_on_both_sides_of_its_branch(rng, excess):
    a, xi = rng.normal(size=(1, 16)) + excess * np.eye(16)[:1], rng.normal(size=(32, 16))
    assert_matches(lambda a: poissonrf.features(a, xi), lambda a: naive_features(a, xi), a)


@pytest.mark.parametrize(
    "kernel",
    [poissonrf.ProductKernel(512), poissonrf.ProductKernel(512, 3), poissonrf.LowRankKernel(512)],
    ids=["product", "order 3", "low rank"],
)
def test_an_accelerator_neither_branches_nor_scatters_and_keeps_bfloat16(monkeypatch, kernel):
    monkeypatch.setattr(devices, "tuning", lambda: devices.ACCELERATOR)
    layer = poissonrf.PoissonFeatures(
        kernel.clone(param_dtype=jnp.bfloat16), 1024, poissonrf.rates_for(512, 1)
    )
    h = jax.ShapeDtypeStruct((256, 8), jnp.bfloat16)
    variables = jax.eval_shape(layer.init, KEY, h)

    def loss(params, variables, h):
        bound = layer.bind(variables | {"params": params})
        return bound(h).sum() + bound.penalty(h)[0]

    traced = jax.jit(jax.grad(loss)).trace(variables["params"], variables, h)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert not re.search(r"stablehlo\.(case|while|scatter)", text)
    assert "num_primitive_operations = 3" in text
    assert re.search(r"dot_general.*\(tensor<256x8xbf16>, tensor<8x\d+xbf16>\)", text)


@pytest.mark.parametrize(
    "rate, excess", [(1e-4, 0), (1e-4, 300), thorough(0.002, 0), thorough(0.03, 300), (1.0, 300)]
)
def test_float32_survives_a_dominant_coefficient_and_rare_jumps(rng, rate, excess, either_device):
    rates = rate * rng.uniform(1, 1 + excess / 30, 32)
    xi = noise(rng, rates, 512)
    a = rng.normal(size=(32, 32)) + excess * np.eye(32)
    kernels = a[:, :, None] * a[:, None] * (1 - np.eye(32))
    differences = 2 * np.einsum("brk,fk->bfr", kernels, xi) / np.sqrt(rates)
    expected = 3 * (kernels**2).sum(-1) ** 2 + kernels**4 @ (1 / rates)
    outputs = np.einsum("bjk,fj,fk->bf", kernels, xi, xi, optimize=True)
    sparse = poissonrf.sparsify(xi, rates)
    for either in (xi, sparse):
        assert_close(list(poissonrf.features(a, either)), list(outputs), 1e-3)
    for actual, wanted in [
        (poissonrf.variance(a), 2 * (kernels**2).sum((1, 2))),
        (poissonrf.energy(a, xi, rates), (differences**4).mean(1) @ rates),
        (poissonrf.energy(a, sparse, rates), (differences**4).mean(1) @ rates),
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


@pytest.mark.parametrize("spread", [1, 100])
def test_rates_give_the_active_count(spread):
    rates = np.array(poissonrf.rates_for(128, 4, spread=spread))
    assert (-np.expm1(-rates).sum(), rates[-1] / rates[0]) == pytest.approx((4, spread))


def test_the_default_penalty_is_the_energy_at_unit_variance(rng):
    h, xi = rng.normal(size=(4, 3)), noise(rng, RATES, 7)

    def reference(params):
        a = h @ params["weights"] + params["bias"]
        variances = 2 * naive_features(a**2, np.ones((1, 5)))[:, 0]
        return (naive_energy(a, xi, RATES) / variances**2).mean()

    params = {"weights": rng.normal(size=(3, 5)), "bias": rng.normal(size=5)}
    assert_matches(
        lambda p: poissonrf.penalty(
            {"kernel": p}, h, xi=xi, rates=tuple(RATES), kernel=poissonrf.ProductKernel(5)
        )[0],
        reference,
        params,
    )


def test_the_specified_penalty_stops_the_gradient_of_its_denominator(rng):
    h, xi = rng.normal(size=(4, 3)), noise(rng, RATES, 7)
    spec = poissonrf.Spec(energy="sampled", normalize=False, samples=5, variance_weight=3)

    def reference(params):
        a = h @ params["weights"] + params["bias"]
        v = naive_features(a, xi).var()
        return (
            naive_energy(a, xi, RATES).mean() / (jax.lax.stop_gradient(v) ** 2 + 1e-8)
            + 3 * (v - 1) ** 2
        )

    params = {"weights": 0.3 * rng.normal(size=(3, 5)), "bias": np.zeros(5)}
    assert_matches(
        lambda p: poissonrf.penalty(
            {"kernel": p},
            h,
            spec,
            xi=xi,
            rates=tuple(RATES),
            kernel=poissonrf.ProductKernel(5),
            key=KEY,
        )[0],
        reference,
        params,
    )


class Supplied(nn.Module):
    def __call__(self, h):
        return poissonrf.Full(jnp.sin(h[..., :1, None] * np.arange(256).reshape(1, 16, 16)) / 11)


@pytest.mark.parametrize(
    "kernel, options",
    [
        (poissonrf.ProductKernel(16), {"sparse": True}),
        (
            poissonrf.ProductKernel(16),
            {"noise": "gaussian", "spec": poissonrf.PRESETS["specified"]},
        ),
        (
            poissonrf.ProductKernel(16, 3),
            {"spec": poissonrf.Spec(energy="sampled", samples=2, importance=True)},
        ),
        (
            poissonrf.LowRankKernel(16, 2),
            {"spec": poissonrf.Spec(energy="expected", normalize=False)},
        ),
        (poissonrf.FullKernel(16), {"spec": poissonrf.Spec(normalize=False)}),
        (Supplied(), {}),
    ],
    ids=["sparse", "gaussian", "order 3", "low rank", "full", "supplied"],
)
def test_a_layer_starts_near_unit_variance_and_is_safe_on_a_blank_input(rng, kernel, options):
    layer = poissonrf.PoissonFeatures(kernel, 512, poissonrf.rates_for(16, 8), **options)
    h = rng.normal(size=(64, 20))
    y, variables = jax.jit(layer.init_with_output)(KEY, h)
    assert 0.6 < y.var() < 1.5
    assert isinstance(variables["constants"]["xi"], tuple) == ("sparse" in options)

    def total(params, h):
        bound = layer.bind(variables | {"params": params})
        return bound(h).sum() + bound.penalty(h, key=KEY)[0]

    assert_finite(jax.jit(jax.grad(total, (0, 1)))(variables.get("params", {}), 0 * h))


def test_the_fourth_moment_control_matches_its_formula(rng):
    kernel, rates, spec = (
        poissonrf.ProductKernel(5),
        np.full(5, 0.5),
        poissonrf.Spec(energy="moment"),
    )
    xi, h = noise(rng, rates, 7), rng.normal(size=(3, 4))

    def fast(weights):
        params = {"kernel": {"weights": weights, "bias": np.zeros(5)}}
        return poissonrf.penalty(params, h, spec, xi=xi, rates=rates, kernel=kernel)[0]

    def reference(weights):
        matrices = (a := h @ weights)[:, :, None] * a[:, None] * (1 - np.eye(5))
        outputs = jnp.einsum("bjk,fj,fk->bf", matrices, xi, xi)
        return (outputs**4 / (2 * (matrices**2).sum((1, 2)))[:, None] ** 2).mean()

    assert_matches(fast, reference, rng.normal(size=(4, 5)))


def test_the_gaussian_control_shares_its_kernel_with_the_poisson_layer(rng):
    layer, h = (
        poissonrf.PoissonFeatures(poissonrf.ProductKernel(4), 500, (0.1,) * 4),
        rng.normal(size=(2, 3)),
    )
    counted, gaussian = (
        jax.jit(layer.clone(noise=n).init)(KEY, h) for n in ("poisson", "gaussian")
    )
    assert_close(gaussian["params"], counted["params"], 0)
    kurtoses = [poissonrf.kurtosis(v["constants"]["xi"]) for v in (gaussian, counted)]
    assert_close(kurtoses, [3, 3 + 1 / 0.1], 0.3)


def test_the_gaussian_projection_is_fixed_and_keeps_the_scale(rng):
    y, variables = poissonrf.GaussianProjection(256).init_with_output(
        KEY, rng.normal(size=(64, 50))
    )
    assert list(variables) == ["constants"]
    assert y.var() == pytest.approx(1, rel=0.1)


def test_diagnostics_match_numpy(rng):
    rates = np.array(poissonrf.rates_for(16, 1))
    a, xi = rng.normal(size=(70, 16)), noise(rng, rates, 200)
    values = jax.jit(lambda a: poissonrf.diagnostics(a, xi, rates, KEY))(a)
    outputs = naive_features(a, xi).ravel()
    controls = [
        naive_features(a, np.asarray(z)).ravel() for z in jax.random.normal(KEY, (2, 200, 16))
    ]
    variances = 2 * naive_features(a**2, np.ones((1, 16)))[:, 0]
    expected = {
        "energy": (naive_energy(a, xi, rates) / variances**2).mean(),
        "energy_over_floor": (poissonrf.expected_energy(a, rates) / variances**2).mean()
        / (12 / rates.sum() + 4 / (rates.sum() ** 2 - rates @ rates)),
        "kurtosis": scipy.stats.kurtosis(outputs, fisher=False),
        "wasserstein": scipy.stats.wasserstein_distance(outputs, controls[0]),
        "wasserstein_floor": scipy.stats.wasserstein_distance(*controls),
        "active_atoms": (xi > 0).sum(1).mean(),
        "distinct_features": len(np.unique(xi, axis=0)) / 200,
    }
    assert values.keys() == expected.keys()
    assert_close(values, expected, 1e-3)


@pytest.mark.parametrize("rate", [0, -1, np.nan, np.inf, 1e8])
def test_a_rate_that_cannot_be_sampled_is_refused(rate):
    with pytest.raises(ValueError, match="rates"):
        poissonrf.sample_counts(KEY, np.array([1.0, rate]), 4)
    rates = np.array([1.0, rate])
    assert np.isnan(jax.jit(poissonrf.expected_energy)(np.ones(2), rates)) == (rate != 1e8)
    counts = jax.jit(poissonrf.sample_counts, static_argnums=2)(KEY, rates, 4)
    assert (counts[:, 1] == -1).all()
    assert (np.isnan(jax.jit(poissonrf.center)(counts, rates)) == [False, True]).all()


def test_measures_match_float64_for_any_type_mean_and_scale(rng):
    z = rng.normal(size=1000)
    narrow = [np.float16(300 * z), np.float16(np.eye(1000)[0]), z > 1, np.uint8(9 * z + 99)]
    for x in [*narrow, np.float32(1e6 + z), np.float32(1e25 * z), np.float32(1e-25 * z), 1e12 + z]:
        exact, y = x.astype(float), np.full_like(x, x[1])
        expected = scipy.stats.kurtosis(exact, fisher=False), np.abs(exact - exact[1]).mean()
        for form in [np.asarray] + [jnp.asarray] * (x.dtype != np.float64):
            assert_close([poissonrf.kurtosis(form(x)), poissonrf.wasserstein(form(x), y)], expected)


def test_rates_and_importance_hold_for_any_type_and_scale(rng):
    assert poissonrf.rates_for(8, np.uint8(2)) == poissonrf.rates_for(8, 2)
    assert (
        len(jax.eval_shape(lambda: poissonrf.sparsify(np.ones((2, 1)), np.uint8([1]))).values) == 2
    )
    a = rng.normal(size=5) * np.array([[1], [1e10], [1e-10]])
    weights = jax.jit(poissonrf.importance)(a, RATES)
    assert_close(weights, weights[:1].repeat(3, 0))


def test_a_kernel_with_dropout_and_batch_norm_is_penalised_as_it_was_called(rng):
    class Kernel(nn.Module):
        @nn.compact
        def __call__(self, h, train):
            h = nn.Dropout(0.5, deterministic=not train)(nn.BatchNorm(not train, momentum=0.5)(h))
            return poissonrf.ProductKernel(5)(h)

    def both(layer):
        return (layer(h, train=True) ** 4).mean(), layer.penalty(h, train=True)[0]

    layer = poissonrf.PoissonFeatures(Kernel(), 7, RATES, spec=poissonrf.Spec(energy="moment"))
    h = rng.normal(size=(6, 4))

    @jax.jit
    def step():
        return layer.apply(layer.init(KEY, h), rngs={"dropout": KEY}, method=both, mutable=True)

    (moment, value), variables = step()
    assert_close(value, moment)
    assert_close(variables["batch_stats"]["kernel"]["BatchNorm_0"]["mean"], h.mean(0) / 2)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda a, xi: poissonrf.features(a, xi[:, :4]), "xi must"),
        (lambda a, xi: poissonrf.features(a, xi, 0), "order"),
        (lambda a, xi: poissonrf.energy(a, xi, RATES[:4]), "rates must"),
        (lambda a, xi: poissonrf.add_one(a, xi, RATES, [5]), "atoms must"),
        (lambda a, xi: poissonrf.sampled_energy(a, xi, RATES, KEY, 6), "size"),
        (lambda a, xi: poissonrf.rates_for(8, 8), "active"),
        (lambda a, xi: poissonrf.sampled_energy(a, xi, RATES, KEY, 2, weights=0 * a), "weights"),
        (lambda a, xi: poissonrf.features(poissonrf.Full(a), xi), "square"),
        (lambda a, xi: poissonrf.features(poissonrf.LowRank(a, (1,)), xi), "signs"),
        (lambda a, xi: poissonrf.expected_energy(poissonrf.Product(a, 3), RATES), "order 2"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((2, 5)), np.ones((3, 5)))
