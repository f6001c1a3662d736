import collections
import functools
import itertools
import pickle

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats
from helpers import assert_close, assert_finite, assert_matches

import bhreg
from bhreg import output_scale

KEY = jax.random.key(0)


def naive_polynomial(coeffs, h, alpha):
    return jnp.prod(h[:, None, :] ** alpha, -1) @ coeffs


def naive_probe_penalty(coeffs, angles, alpha, m, support):
    p = 2 * m / (m + 1)
    norm = (jnp.abs(coeffs) ** p).sum() ** (1 / p)
    supremum = jnp.sort(jnp.abs(jnp.exp(1j * angles @ alpha.T) @ coeffs))[-1]
    khat = 2 ** (support / m) * m ** ((support**2 - 1) / (2 * m))
    return jnp.log1p(jnp.exp(norm / supremum - khat)) ** 2


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(
    "n, degree, support", [(1, 3, 2), (4, 1, 3), (4, 5, 2), (3, 4, 9), (5, 4, 3)]
)
def test_full_basis_lists_each_monomial_once(n, degree, support, lower):
    expected = [
        alpha
        for alpha in itertools.product(range(degree + 1), repeat=n)
        if np.count_nonzero(alpha) <= support
        and (sum(alpha) == degree or (lower and sum(alpha) < degree))
    ]
    basis = bhreg.full_basis(n, degree, support, lower_degrees=lower)
    assert sorted(map(tuple, basis.exponents().tolist())) == expected


@pytest.mark.parametrize(
    "n, degree, support, lower",
    [(5, 1, 1, False), (6, 8, 2, False), (4, 3, 2, True), (5, 6, 3, True), (9, 6, 6, False)],
)
def test_evaluate_matches_the_formula(rng, n, degree, support, lower):
    basis = bhreg.full_basis(n, degree, support, lower_degrees=lower)
    assert_matches(
        lambda c, h: bhreg.evaluate(c, h, basis),
        lambda c, h: naive_polynomial(c, h, basis.exponents()),
        rng.normal(size=(len(basis), 3)),
        rng.uniform(-1, 1, (7, n)),
    )


def test_chosen_terms_keep_their_order_and_take_little_memory(rng):
    alpha = np.zeros((200, 500), int)
    for row in alpha[1:]:
        row[rng.choice(500, 3, replace=False)] = rng.integers(0, 3, 3) + np.array([1, 0, 0])
    alpha = rng.permutation(np.unique(alpha, axis=0))
    basis = bhreg.basis_from_exponents(alpha)
    np.testing.assert_array_equal(basis.exponents(), alpha)
    assert basis.cells.max() < 32 * len(alpha)
    coeffs, h = rng.normal(size=len(alpha)), np.exp(1j * rng.normal(size=(4, 500)))
    assert_close(bhreg.evaluate(coeffs, h, basis), np.prod(h[:, None] ** alpha, -1) @ coeffs)


@pytest.mark.parametrize("terms", [10, 30])
def test_a_random_basis_is_a_uniform_subset(terms):
    full = set(map(tuple, bhreg.full_basis(4, 3, 3, lower_degrees=True).exponents().tolist()))
    seen = collections.Counter()
    for seed in range(300):
        alpha = bhreg.random_basis(4, 3, 3, terms, lower_degrees=True, seed=seed).exponents()
        drawn = set(map(tuple, alpha.tolist()))
        assert len(drawn) == terms
        seen.update(drawn)
    assert set(seen) == full
    assert scipy.stats.chisquare(list(seen.values())).pvalue > 0.01


def test_a_random_basis_reaches_where_a_full_one_cannot():
    first, again = (bhreg.random_basis(784, 16, 4, 2000, seed=1).exponents() for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert set(first.sum(1)) == {16}
    assert np.count_nonzero(first, 1).max() == 4


@pytest.mark.parametrize("support", [1, 4])
def test_blocks_and_scattered_terms_have_second_derivatives_and_take_an_empty_batch(rng, support):
    basis = bhreg.full_basis(4, 5, support, lower_degrees=True)
    coeffs, h = np.float32(rng.normal(size=len(basis))), np.float32([0.5, 0, -0.7, 1])
    with jax.enable_x64():
        hessian = jax.hessian(lambda h: naive_polynomial(coeffs, h[None], basis.exponents()))
        expected = np.asarray(jax.jit(hessian)(h.astype(float) + 1e-9)[0])
    for form in (basis, basis.without_blocks()):
        f = functools.partial(bhreg.evaluate, coeffs, basis=form)
        assert_close(jax.jit(jax.hessian(f))(h), expected)
        assert f(np.ones((0, 4))).shape == (0,)


def test_half_a_million_terms_train_in_bounded_memory():
    basis = bhreg.full_basis(32, 16, 3)

    def loss(c, h, basis):
        return (bhreg.evaluate(c, h, basis) ** 2).sum() + bhreg.penalty(
            {"coeffs": c}, h, basis=basis
        )[0]

    step = jax.jit(jax.grad(loss, (0, 1))).lower(np.ones(len(basis)), np.ones((256, 32)), basis)
    assert len(basis) > 500_000
    assert step.compile().memory_analysis().temp_size_in_bytes < 2**29


def test_integer_points_do_not_overflow():
    assert bhreg.monomials(np.array([[19]], np.uint8), bhreg.full_basis(1, 3, 1)) == 19**3


@pytest.mark.parametrize(
    "h",
    [
        np.int16([-32768, 100]),
        np.int64([2**40, -(2**39)]),
        np.array([True, False]),
        np.float16([6e4, 1]),
        np.float32([3e38, 1e38]),
        np.array([1e100, -3e99]),
        np.array([1e-60, 3e-61]),
    ],
    ids=str,
)
def test_any_dtype_and_scale_gives_the_float64_result(h):
    basis, wide = bhreg.full_basis(2, 2, 2), h.astype(float)
    size = np.abs(wide).max()
    assert_close(bhreg.normalize(h), wide / size, 1e-6)
    coeffs = np.array([3, -2, 1]) / size**2
    expected = np.prod(wide ** basis.exponents(), -1) @ coeffs
    assert_close(bhreg.evaluate(coeffs, h, basis), expected, 1e-6)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_normalising_has_a_gradient_at_any_scale(scale):
    gradient = jax.jit(jax.grad(lambda h: bhreg.normalize(h)[1]))(np.float32([scale, scale / 2]))
    assert_close(gradient, np.array([-0.5, 1]) / scale, 1e-6)


def test_a_basis_is_a_plain_or_a_static_argument(rng):
    basis = bhreg.full_basis(3, 2, 2)
    coeffs, h = rng.normal(size=6), rng.normal(size=(2, 4, 3))
    expected = np.prod(h[..., None, :] ** basis.exponents(), -1) @ coeffs
    assert_close(jax.jit(bhreg.evaluate, static_argnums=2)(coeffs, h, basis), expected)
    assert_close(jax.jit(jax.vmap(bhreg.evaluate, (None, 0, None)))(coeffs, h, basis), expected)


@pytest.mark.parametrize(
    "n, degree, support",
    [(4, 1, 1), (4, 1, 4), (3, 2, 4), (5, 3, 2), (2, 5, 3), (6, 8, 2), (4, 16, 1), (4, 16, 4)],
)
def test_probe_penalty_matches_the_pseudocode(rng, n, degree, support):
    basis = bhreg.full_basis(n, degree, support)
    angles = rng.uniform(0, 2 * np.pi, (16, n))
    assert_matches(
        lambda c: bhreg.probe_penalty(c, angles, basis),
        lambda c: naive_probe_penalty(c, angles, basis.exponents(), degree, support),
        rng.normal(size=len(basis)),
        floor=1e-30,
    )


def test_bound():
    assert bhreg.bound(8, 2) == pytest.approx(2**0.25 * 2 ** (9 / 16))
    assert bhreg.bound(4, 1, constant=81) == pytest.approx(3)


def test_the_multiplier_and_the_constant_move_khat():
    basis, angles = bhreg.basis_from_exponents([[1, 1]]), np.zeros((1, 2))  # its ratio is 1
    value = bhreg.probe_penalty(np.ones(1), angles, basis, constant=1.5, safety=1.2)
    assert_close(value, np.log1p(np.exp(1 - 1.2 * 1.5 * 2**0.75)) ** 2)


def test_the_specified_preset_is_the_probe_penalty(rng):
    basis = bhreg.full_basis(4, 8, 2)
    coeffs = rng.normal(size=(len(basis), 2))
    value, _ = bhreg.penalty(
        {"coeffs": coeffs}, None, bhreg.PRESETS["specified"], basis=basis, key=KEY
    )
    angles = 2 * np.pi * jax.random.uniform(KEY, (64, 4))
    assert_close(value, np.mean([bhreg.probe_penalty(c, angles, basis) for c in coeffs.T]))


@pytest.mark.parametrize("exponent, p", [(0.5, 0.5), (None, 1.6)])
def test_the_expected_form_matches_its_formula(rng, exponent, p):
    basis, spec = bhreg.full_basis(5, 4, 2), bhreg.Spec(exponent=exponent)

    def reference(c):
        floor, shares = 1e-3 / len(c), c**2 / (c**2).sum(0)
        entropy = jnp.log(((shares + floor) ** (p / 2) - floor ** (p / 2)).sum(0)) / (1 - p / 2)
        return (entropy + 0.5 * (c**2).sum(0)).mean()

    assert_matches(
        lambda c: bhreg.penalty({"coeffs": c}, None, spec, basis=basis)[0],
        reference,
        0.1 * rng.normal(size=(len(basis), 3)),
    )


@pytest.mark.parametrize("degree, support", [(2, 4), (8, 2), (16, 3)])
def test_the_default_counts_terms_alike_at_every_degree(degree, support):
    basis = bhreg.full_basis(4, degree, support)
    coeffs = 0.5 * (np.arange(len(basis)) < 5)
    value, info = bhreg.penalty({"coeffs": coeffs}, None, bhreg.Spec(ridge=0), basis=basis)
    assert_close(info.effective_terms, 5)
    assert 0.8 * 5 < np.exp(value) < 5  # the smoothing takes a little off


@pytest.mark.parametrize(
    "spec",
    [bhreg.Spec(ridge=0), bhreg.PRESETS["specified"], bhreg.Spec(form="probes", moving_max=0.9)],
)
def test_the_ratio_ignores_scale_and_is_safe_at_zero(rng, spec):
    basis = bhreg.full_basis(4, 8, 2)
    coeffs = rng.normal(size=len(basis)).astype(np.float32)
    f = jax.jit(
        jax.value_and_grad(
            lambda c: bhreg.penalty({"coeffs": c}, None, spec, basis=basis, key=KEY, state=None)[0]
        )
    )
    value, gradient = f(coeffs)
    for scale in (1e-15, 1e12):
        assert_close(f(scale * coeffs), (value, gradient / scale), 1e-3)
    assert_finite(f(0 * coeffs))
    rounded = jnp.asarray(coeffs, jnp.bfloat16)
    assert_close(f(rounded)[0], f(rounded.astype(jnp.float32))[0], 1e-6)


@pytest.mark.parametrize("form", ["l1", "lp", "l2", "supremum"])
def test_the_controls_match_their_formulas(rng, form):
    basis = bhreg.full_basis(4, 3, 2)
    phases = np.exp(
        2j * np.pi * np.asarray(jax.random.uniform(KEY, (64, 4)), float) @ basis.exponents().T
    )
    references = {
        "l1": lambda c: jnp.abs(c).sum(),
        "lp": lambda c: (jnp.abs(c) ** 1.5).sum(),
        "l2": lambda c: c @ c,
        "supremum": lambda c: jnp.sort(jnp.abs(phases @ c))[-1] ** 2,
    }

    def f(c):
        return bhreg.penalty({"coeffs": c}, None, bhreg.Spec(form=form), basis=basis, key=KEY)[0]

    assert_matches(f, references[form], rng.normal(size=len(basis)))
    assert not jax.grad(f)(np.zeros(len(basis))).any()


def test_the_moving_maximum_holds_its_peak_and_keeps_its_gradient(rng):
    basis, spec = bhreg.full_basis(4, 4, 2), bhreg.Spec(form="probes", moving_max=0.5, safety=1.1)
    coeffs = rng.normal(size=len(basis))

    def f(c, state):
        return bhreg.penalty({"coeffs": c}, None, spec, basis=basis, key=KEY, state=state)

    state = f(coeffs, None)[1].state
    plain = bhreg.penalty(
        {"coeffs": coeffs}, None, bhreg.PRESETS["specified"], basis=basis, key=KEY
    )[1]
    assert_close(f(coeffs, state)[1].ratio, plain.ratio)
    high = state._replace(peak=jnp.float32(10))
    assert f(coeffs, high)[1].state.peak == 5

    def reference(c):
        ratio = (jnp.abs(c) ** 1.6).sum() ** (1 / 1.6) / (5 * jnp.linalg.norm(c))
        return jax.nn.softplus(ratio - 1.1 * bhreg.bound(4, 2)) ** 2

    assert_matches(lambda c: f(c, high)[0], reference, coeffs)


def test_calls_between_applications_skip_the_work(rng, monkeypatch):
    basis, spec, calls = bhreg.full_basis(4, 3, 2), bhreg.Spec(form="probes", every=3), []

    def counted(*args, supremum=bhreg.ratio.probe_supremum):
        jax.debug.callback(lambda: calls.append(1))
        return supremum(*args)

    monkeypatch.setattr(bhreg.ratio, "probe_supremum", counted)
    f = jax.jit(
        jax.value_and_grad(
            lambda c, s: bhreg.penalty({"coeffs": c}, None, spec, basis=basis, key=KEY, state=s),
            has_aux=True,
        )
    )
    coeffs, state, history = rng.normal(size=len(basis)), None, []
    for _ in range(5):
        calls.clear()
        (value, info), gradient = f(coeffs, state)
        jax.effects_barrier()
        state = info.state
        history.append((bool(calls), bool(value), bool(gradient.any())))
        assert info.penalty == value
        assert info.ratio > 0
    assert history == [(applied,) * 3 for applied in (True, False, False, True, False)]


def test_the_layer_normalises_its_input_and_is_safe_on_a_blank_one(rng):
    layer = bhreg.Polynomial(bhreg.full_basis(4, 3, 2, lower_degrees=True), features=2)
    h = rng.normal(size=(5, 4))
    variables = jax.jit(layer.init)(KEY, h)
    unit = h / np.abs(h).max(1, keepdims=True)
    expected = output_scale(layer.basis) * bhreg.evaluate(
        variables["params"]["coeffs"], unit, layer.basis
    )
    assert_close(layer.apply(variables, 100 * h), expected)
    assert_close(layer.clone(normalize=False).apply(variables, unit), expected)
    gradient = jax.jit(jax.grad(lambda h: layer.apply(variables, h).sum()))(0 * h)
    assert np.abs(gradient).max() < 1


@pytest.mark.parametrize("spec", [{"every": 2}, {"form": "probes", "moving_max": 0.9}])
def test_a_spec_that_needs_state_refuses_to_go_without(spec):
    layer, h = bhreg.Polynomial(bhreg.full_basis(3, 2, 2), spec=bhreg.Spec(**spec)), np.ones((2, 3))
    variables = jax.jit(lambda: layer.init(KEY, h, key=KEY, method="penalty"))()
    with pytest.raises(ValueError, match="state=None"):
        layer.apply(variables, h, key=KEY, method="penalty")
    first = functools.partial(layer.apply, key=KEY, state=None, method="penalty")
    jax.eval_shape(first, variables, h, mask=np.array([True, False]))


def test_equal_layers_share_a_trace_and_survive_pickling():
    traces = []
    f = jax.jit(traces.append, static_argnums=0)
    layers = [bhreg.Polynomial(bhreg.full_basis(16, 2, 2)) for _ in range(2)]
    for layer in [*layers, pickle.loads(pickle.dumps(layers[0]))]:
        f(layer)
    assert len(traces) == 1
    basis = layers[0].basis
    assert basis.subset([0, 1]) == basis.subset([0, 1]) != basis.subset([1, 0])


@pytest.mark.parametrize("normalize", [True, False, "terms"])
def test_the_layer_is_its_scales_and_points_with_sums_in_float32(rng, normalize):
    basis, half = bhreg.full_basis(4, 3, 2, lower_degrees=True), jnp.bfloat16
    layer = bhreg.Polynomial(basis, 2, normalize, param_dtype=half)
    h = rng.normal(size=(9, 4)).astype(half)

    @jax.jit
    def run(h):
        variables = layer.init(KEY, h)
        bound, wide = layer.bind(variables), layer.clone(dtype=jnp.float32).apply(variables, h)
        return bound(h), wide, bound.scales(), bound.coeffs, bound.points(h), bound.input_scales()

    output, wide, *parts = run(h)
    scales, coeffs, points, inputs = (np.asarray(part, float) for part in parts)
    sizes = np.abs(h.astype(float)).max(1, keepdims=True) if normalize is True else inputs
    assert_close(points, h.astype(float) / sizes, 1e-6)
    design = np.prod(points[:, None] ** basis.exponents(), -1)
    assert_close(wide, design @ (scales[:, None] * coeffs), 1e-5)
    assert output.dtype == half
    np.testing.assert_array_equal(output, wide.astype(half))


def test_terms_get_their_gain_in_any_units_and_blank_ones_are_safe(rng):
    basis = bhreg.full_basis(5, 8, 2, lower_degrees=True)
    layer, flag = bhreg.Polynomial(basis, normalize="terms"), rng.integers(0, 2, 99)
    h = np.c_[rng.lognormal(size=99), flag, 1 - flag, np.zeros(99), np.ones(99)]
    sizes = np.sqrt(np.mean(np.prod(h[:, None] ** basis.exponents(), -1) ** 2, 0))
    degrees = basis.exponents().sum(1)
    gains = 64 / scipy.special.factorial(degrees) / np.sqrt(np.bincount(degrees)[degrees])
    init = jax.jit(layer.init_with_output)
    output, variables = init(KEY, h)
    assert_close(
        output,
        gains
        / np.where(sizes, sizes, 1)
        * np.prod(h[:, None] ** basis.exponents(), -1)
        @ variables["params"]["coeffs"],
    )
    assert_close(init(KEY, h * [1e30, 1e-30, 7, 1, 1e12])[0], output)
    assert_finite(layer.apply(variables, h + 1))
    with pytest.raises(ValueError, match="constants"):
        layer.apply({"params": variables["params"]}, h)


@pytest.mark.parametrize("rate, error", [(0.03, 1e-4), (0.001, 1e-2)])
def test_a_layer_with_scaled_terms_fits_a_table(rng, rate, error):
    x = rng.uniform(-2, 2, (200, 1))
    y = np.c_[3 * x, x**2] / [3.5, 1.2]
    basis = bhreg.full_basis(1, 8, 2, lower_degrees=True)
    layer = bhreg.Polynomial(basis, 2, "terms", coeffs_init=nn.initializers.zeros)
    optimizer = optax.adamw(optax.cosine_decay_schedule(rate, 1000))

    @jax.jit
    def fit():
        variables = layer.init(KEY, x[:150])

        def loss(params):
            bound = layer.bind(variables | {"params": params})
            return jnp.mean((bound(x[:150]) - y[:150]) ** 2) + 1e-3 * bound.penalty(x)[0]

        def step(_, carry):
            updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1], carry[0])
            return optax.apply_updates(carry[0], updates), state

        start = variables["params"], optimizer.init(variables["params"])
        return layer.apply(variables | {"params": jax.lax.fori_loop(0, 1000, step, start)[0]}, x)

    assert np.mean((fit() - y)[150:] ** 2) < error


def test_the_output_scale_is_the_monomials_root_mean_square(rng):
    basis = bhreg.full_basis(4, 8, 2)
    h = np.asarray(bhreg.normalize(rng.uniform(-1, 1, (20_000, 4))))
    rms = np.sqrt((np.prod(h[:, None] ** basis.exponents(), -1) ** 2).mean())
    assert output_scale(basis) * rms == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda b: bhreg.full_basis(4, 0, 2), "degree"),
        (lambda b: bhreg.full_basis(784, 8, 3), "1,682,[0-9,]+ terms.*random_basis"),
        (lambda b: bhreg.basis_from_exponents([[1, -1]]), "alpha"),
        (lambda b: bhreg.basis_from_exponents([[1, 2], [1, 2]]), "twice"),
        (lambda b: bhreg.evaluate(np.ones(5), np.ones((2, 3)), b), "coeffs"),
        (lambda b: bhreg.evaluate(np.ones(6), np.ones((2, 4)), b), "h must"),
        (lambda b: bhreg.probe_penalty(np.ones(6), np.ones(3), b), "angles"),
        (
            lambda b: bhreg.penalty(
                {"coeffs": np.ones(6)}, None, bhreg.PRESETS["specified"], basis=b
            ),
            "key",
        ),
        (lambda b: bhreg.Spec(probes=0), "probes"),
        (lambda b: bhreg.Spec(moving_max=0.9), "moving_max"),
        (lambda b: bhreg.random_basis(3, 2, 2, 7), "at most 6"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(bhreg.full_basis(3, 2, 2))
