import dataclasses
import functools
import re
import types

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg
from helpers import assert_close, assert_finite, assert_matches

import frames
import poissonrf
from frames import devices

KEY = jax.random.key(0)
KINDS = ["hadamard", "haar", "permutation", "identity"]


@pytest.fixture(autouse=True)
def full_precision():
    """The references are in float64, and a GPU would round the layers' ordinary products."""
    with jax.default_matmul_precision("highest"):
        yield


def matrices(rotations, n):
    """Rᵣ as `[count, n, n]`."""
    return np.asarray(frames.rotate(rotations, np.eye(n)), np.float64).transpose(0, 2, 1)


def naive_top(x, b):
    return jnp.sort(x**2)[..., -b:].sum(-1) / (x**2).sum(-1)


def naive_contraction(params, x):
    n = x.shape[-1]
    tensor = jnp.einsum("ki,jk,lk->ijl", params["output"], *(n**0.5 * params["inputs"]))
    return jnp.einsum("ijl,...j,...l->...i", tensor, x, x) / n + params["bias"]


@pytest.mark.parametrize("n", [1, 2, 12, 97, 256, 784, 1031, 1200])
def test_frames_are_orthogonal_and_spread_a_spike(n):
    rotations = frames.sample(KEY, n, 2)
    r = matrices(rotations, n)
    identities = np.stack([np.eye(n)] * 2)
    assert_close(r @ r.transpose(0, 2, 1), identities, 1e-5)
    assert_close(frames.unrotate(rotations, identities), r, 1e-5)
    b = round(n**0.5)
    haar = np.random.default_rng(0).normal(size=(500, n))
    assert naive_top(r.transpose(0, 2, 1), b).mean(0).max() <= 1.25 * naive_top(haar, b).mean()


@pytest.mark.parametrize("tuning", [devices.CPU, devices.ACCELERATOR], ids=["cpu", "accelerator"])
@pytest.mark.parametrize("rows", [1, 3, 40])
def test_a_frame_is_the_same_kronecker_product_for_any_device_and_batch(
    rng, monkeypatch, tuning, rows
):
    """Saved runs hold only the signs, so this matrix must never change."""
    monkeypatch.setattr(devices, "tuning", lambda: tuning)
    rotations, angles = frames.sample(KEY, 1536, 2), np.outer(range(12), range(12)) * np.pi / 6
    factors = scipy.linalg.hadamard(16), np.cos(angles) + np.sin(angles), scipy.linalg.hadamard(8)
    signs = np.asarray(rotations.signs).reshape(2, 16, 12, 8) / 1536**0.5

    def reference(x):
        views = jnp.einsum("bijk,rijk,il,jm,kn->rbmnl", x.reshape(-1, 16, 12, 8), signs, *factors)
        return views.reshape(2, rows, 1536)

    x = rng.normal(size=(rows, 1536))
    assert_matches(lambda x: rotations.forward(x[None]), reference, x, tolerance=1e-5)


@pytest.mark.parametrize("inner", [frames.TensorTrain(2048), frames.Contraction(2048)])
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32])
def test_an_accelerator_multiplies_activations_in_their_own_type(monkeypatch, inner, dtype):
    monkeypatch.setattr(devices, "tuning", lambda: devices.ACCELERATOR)
    spec = frames.Spec(per_frame_loss=True)
    layer = frames.FrameAverage(inner.clone(param_dtype=dtype), spec=spec)
    x = jax.ShapeDtypeStruct((10_000, 2048), dtype)

    def loss(x, variables):
        return (layer.apply(variables, x) * layer.apply(variables, x, train=True)).sum()

    traced = jax.jit(jax.grad(loss)).trace(x, jax.eval_shape(layer.init, KEY, x))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert not re.search(r"stablehlo\.(case|while|scatter)", text)
    products = [line for line in text.splitlines() if "dot_general" in line and "0000x" in line]
    found = {name for line in products for name in re.findall(r"x(bf16|f32)>", line)}
    assert found == {"f32" if dtype == jnp.float32 else "bf16"}
    assert ("num_primitive_operations = 3" in str(products)) == (dtype == jnp.float32)


@pytest.mark.parametrize("kind, n, rows", [("hadamard", 2048, 512), ("haar", 256, 16)])
def test_the_default_precision_does_not_reach_a_rotation(rng, kind, n, rows):
    rotations, x = frames.sample(KEY, n, 2, kind=kind), rng.normal(size=(rows, n))
    round_trip = jax.jit(functools.partial(frames.average, lambda y: y))
    with jax.default_matmul_precision("bfloat16"):
        assert_close(round_trip(rotations, x), x, 1e-4)
        text = round_trip.lower(rotations, x).as_text()
    assert all(re.search("HIGHEST|operations = 3", op) for op in re.findall("dot_general.*", text))


@pytest.mark.parametrize("package", [frames, poissonrf])
@pytest.mark.parametrize(
    "platform, capability, default, precision",
    [
        ("gpu", "9.0", None, "BF16_BF16_F32_X3"),
        ("tpu", "", "BF16_BF16_F32", "BF16_BF16_F32_X3"),
        ("gpu", "9.0", "highest", "highest"),
        ("gpu", "7.5", None, "highest"),
        ("gpu", "gfx90a", None, "highest"),
    ],
)
def test_three_passes_need_bfloat16_cores_and_can_be_turned_off(
    monkeypatch, package, platform, capability, default, precision
):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    with jax.default_matmul_precision(default):
        assert package.devices.tuning() == package.devices.ACCELERATOR._replace(precision=precision)


@pytest.mark.parametrize("kind, n", [*((kind, 72) for kind in KINDS), ("hadamard", 521)])
def test_bfloat16_stays_so_and_errs_by_a_few_roundings(rng, kind, n):
    rotations, x = frames.sample(KEY, n, 3, kind=kind), jnp.bfloat16(rng.normal(size=(8, n)))
    average = jax.jit(functools.partial(frames.average, jnp.tanh))
    y = average(rotations, x)
    assert y.dtype == jnp.bfloat16
    assert_close(np.float32(y), average(rotations, np.float32(x)), 2**-6)


@pytest.mark.parametrize("kind", KINDS)
def test_average_matches_the_formula(rng, kind):
    rotations = frames.sample(KEY, 72, 3, kind=kind)
    r = matrices(rotations, 72)
    assert_close(r @ r.mT, np.stack([np.eye(72)] * 3), 1e-5)
    assert (np.count_nonzero(r) == 3 * 72) == (kind in ("permutation", "identity"))
    assert_matches(
        lambda w, x: frames.average(lambda v: jnp.tanh(v @ w), rotations, x),
        lambda w, x: sum(jnp.tanh(x @ m.T @ w) @ m for m in r) / 3,
        rng.normal(size=(72, 72)) / 8,
        rng.normal(size=(2, 5, 72)),
    )


@pytest.mark.parametrize(
    "speed, cached", [(0, 1e9), (0, 1), (1e9, 1)], ids=["core by core", "in chunks", "whole matrix"]
)
def test_tensor_train_matches_the_formula(rng, monkeypatch, speed, cached):
    monkeypatch.setattr(
        devices, "tuning", lambda: devices.CPU._replace(wide_speed=speed, held=cached)
    )
    layer, x = frames.TensorTrain(features=12, rank=3, cores=3), rng.normal(size=(19, 30))

    def reference(p, x):
        cores = [p[f"core_{k}"] for k in range(3)]
        y = jnp.einsum("bijk,ailr,rjms,sknz->blmn", x.reshape(19, 3, 2, 5), *cores)
        return y.reshape(19, 12) + p["bias"]

    params = jax.jit(layer.init)(KEY, x)["params"]
    assert_matches(lambda p, x: layer.apply({"params": p}, x), reference, params, x)


def test_rank_for_budget():
    # 784 → 256 has two cores of 28·16·rank entries; order 3 has three factors. Both add a bias.
    assert frames.rank_for_budget(frames.TensorTrain(256), 784, 896 * 7 + 256) == 7
    assert frames.rank_for_budget(frames.Contraction(10), 10, 30 * 7 + 9) == 6


def test_contraction_matches_the_formula(rng):
    layer, x = frames.Contraction(features=4, rank=5), rng.normal(size=(3, 6))
    params = jax.jit(layer.init)(KEY, x)["params"]
    assert_matches(lambda p, x: layer.apply({"params": p}, x), naive_contraction, params, x)


@pytest.mark.parametrize("layer", [frames.TensorTrain(256), frames.Contraction(256, order=4)])
def test_tensor_layers_start_with_outputs_near_unit_size(rng, layer):
    y, _ = jax.jit(layer.init_with_output)(KEY, rng.normal(size=(200, 256)))
    assert 0.7 < y.std() < 1.4


@pytest.mark.parametrize("tuning", [devices.CPU, devices.ACCELERATOR], ids=["counting", "top_k"])
def test_top_energy_matches_the_formula(rng, monkeypatch, tuning):
    monkeypatch.setattr(devices, "tuning", lambda: tuning)
    x = rng.normal(size=(4, 30))
    assert_matches(lambda x: frames.top_energy(x, 5), lambda x: naive_top(x, 5), x)
    for scale in (1e-22, 1e20):
        assert_close(frames.top_energy(scale * x, 5), naive_top(x, 5), 1e-5)
    tied = np.array([[1, 1, 1, 1], [3, 1, -1, 1], [0, 2, 0, 0], [1, np.nan, 0, 2]])
    np.testing.assert_allclose(frames.top_energy(tied, 2), [1 / 2, 10 / 12, 1, np.nan], rtol=1e-6)
    assert_finite(jax.grad(lambda x: frames.top_energy(x, 2).sum())(np.zeros((2, 8))))


def test_bulk_error_is_small_when_flat_and_one_on_the_coherent_block(rng):
    x = rng.normal(size=64)
    inputs = np.stack([np.ones(64), np.arange(64) < 4, x])
    generic = (np.abs(8 * x / np.linalg.norm(x)) ** 3).mean() ** 3 / 64
    np.testing.assert_allclose(frames.bulk_error(inputs, 3), [1 / 64, 1, generic], rtol=1e-5)


@pytest.mark.parametrize("second_order", [True, False])
def test_the_specified_penalty_matches_the_pseudocode(rng, second_order):
    spec = dataclasses.replace(
        frames.PRESETS["specified"], gradient_weight=0.7, second_order=second_order, schedule=False
    )
    layer = frames.FrameAverage(frames.Contraction(10, rank=4), count=2, spec=spec)
    x, labels = rng.normal(size=(3, 10)), np.array([0, 7, 2])
    variables = jax.jit(layer.init)(KEY, x)
    r = matrices(variables["constants"]["frames"], 10)

    def fast(params, x):
        def losses(y):
            return -jax.nn.log_softmax(y)[..., np.arange(3), labels]

        bound = layer.bind(variables | {"params": {"layer": params}})
        return losses(bound(x, train=True)).mean() + 0.5 * bound.penalty(x, task_loss=losses)[0]

    def pseudocode(params, x):
        def example(x, y):
            task = reg = 0
            for matrix in r:

                def loss(xr, matrix=matrix):
                    return -jax.nn.log_softmax(matrix.T @ naive_contraction(params, xr))[y] / 2

                xr = matrix @ x
                task += loss(xr)
                gr = jax.grad(loss)(xr)
                reg += naive_top(xr, 2) + 0.7 * naive_top(
                    gr if second_order else jax.lax.stop_gradient(gr), 2
                )
            return task + 0.5 * reg / 2

        return jax.vmap(example)(x, labels).mean()

    assert_matches(fast, pseudocode, variables["params"]["layer"], x)


def test_the_default_penalty_is_the_unrotated_top_energy(rng):
    x = rng.normal(size=(6, 49))
    assert_matches(lambda x: frames.penalty({}, x)[0], lambda x: naive_top(x, 7).mean(), x)


def test_the_unrotated_gradient_term_matches_the_formula_at_any_batch_size(rng):
    layer = frames.FrameAverage(
        frames.Contraction(10, rank=4), count=2, spec=frames.Spec(gradient_weight=1)
    )
    x = rng.normal(size=(1, 10))
    variables = jax.jit(layer.init)(KEY, x)
    r = matrices(variables["constants"]["frames"], 10)

    def losses(y):
        return 1e-9 * jnp.sin(y).sum(-1)

    def fast(params, copies):
        bound = layer.bind(variables | {"params": {"layer": params}})
        return bound.penalty(x.repeat(copies, 0), task_loss=losses)[1].gradient_top_energy

    def reference(params):
        gradient = jax.grad(
            lambda x: losses(sum(m.T @ naive_contraction(params, m @ x) for m in r) / 2)
        )
        return naive_top(gradient(x[0]), 2)

    for copies in (1, 1024):
        assert_matches(
            functools.partial(fast, copies=copies), reference, variables["params"]["layer"]
        )


@pytest.mark.parametrize("per_frame", [False, True])
def test_an_output_gradient_stands_in_for_the_task_loss(rng, per_frame):
    spec = frames.Spec(gradient_weight=1, rotated=per_frame, per_frame_loss=per_frame)
    layer, x = frames.FrameAverage(frames.Contraction(6, 2), 2, spec=spec), rng.normal(size=(2, 6))
    variables = jax.jit(layer.init)(KEY, x)

    def losses(y):
        return jnp.sin(y).sum(-1)

    def penalty(params, x, given):
        bound = layer.bind(variables | {"params": params})
        gradient = jax.grad(lambda y: losses(y).sum())(bound(x, train=True))
        task = {"output_gradient": gradient} if given else {"task_loss": losses}
        return (
            bound.penalty(x, **task)[0] + bound.diagnostics(x, KEY, **task)["gradient_top_energy"]
        )

    both = jax.jit(jax.value_and_grad(penalty, (0, 1)), static_argnums=2)
    assert_close(both(variables["params"], x, True), both(variables["params"], x, False))


def test_a_wrapped_module_sows_a_penalty_for_each_frame(rng):
    class Sowing(nn.Module):
        def __call__(self, x):
            self.sow("penalties", "peak", x.max())
            return x

    layer, x = frames.FrameAverage(Sowing(), 3), rng.normal(size=(2, 4))
    constants = jax.jit(layer.init)(KEY, x)["constants"]
    _, sown = layer.apply({"constants": constants}, x, mutable="penalties")
    assert_close(sown, (x @ matrices(constants["frames"], 4).mT).max((1, 2)))


def test_the_schedule_rises_only_while_activations_are_coherent(rng):
    def weights(x, state=None):
        def step(state, _):
            value, info = frames.penalty({}, x, frames.Spec(schedule=True), state=state)
            return info.state, (info.schedule_weight, value / info.top_energy)

        state, (applied, ratio) = jax.lax.scan(
            step, state or frames.State(*jnp.zeros(3)), length=200
        )
        assert_close(ratio, applied)
        return state, applied

    gaussian = rng.normal(size=(32, 256))
    state, rising = weights(np.maximum(gaussian, 0))
    assert (rising[0], rising[-1]) == (0, 1)
    assert weights(np.sign(gaussian), state)[1][-1] == 0
    assert not weights(np.sign(gaussian))[1].any()
    assert not weights(gaussian)[1].any()  # over the target, but q_N is already small


@pytest.mark.parametrize("n, b", [(1, 1), (5, 2), (256, 6), (64, 64)])
def test_the_gaussian_floor_matches_simulation(rng, n, b):
    simulated = float(naive_top(rng.normal(size=(4000, n)), b).mean())
    assert frames.gaussian_top_energy(n, b) == pytest.approx(simulated, rel=0.01)


@pytest.mark.parametrize("kind, clip", [("hadamard", None), ("haar", 0.5), ("permutation", None)])
@pytest.mark.parametrize("inner", [frames.TensorTrain(12, 3), frames.Contraction(12, 3, order=4)])
def test_the_folded_layer_matches_the_ensemble(rng, inner, kind, clip):
    layer, x = frames.FrameAverage(inner, 3, kind, clip), rng.normal(size=(9, 12))
    variables = jax.jit(layer.init)(KEY, x)
    variables["params"]["layer"]["bias"] = rng.normal(size=12)
    r, clipped = matrices(variables["constants"]["frames"], 12), np.clip(x, -(clip or 9), clip or 9)
    outputs = jax.jit(inner.apply)({"params": variables["params"]["layer"]}, clipped @ r.mT)
    expected = (outputs @ r).mean(0)
    folded, folded_variables = layer.bind(variables).fold()
    assert_close(folded.apply(folded_variables, x), expected, 1e-5)
    assert_close(jax.jit(layer.apply)(variables, x), expected, 1e-5)
    assert_close(jax.jit(layer.apply)(variables, x[0]), expected[0], 1e-5)


def test_a_folded_tensor_train_is_the_same_program_for_any_frame_count():
    def program(count):
        layer, x = frames.FrameAverage(frames.TensorTrain(16), count), np.ones((4, 16))
        folded, variables = layer.bind(jax.jit(layer.init)(KEY, x)).fold()
        return jax.jit(folded.apply).lower(variables, x).as_text()

    assert program(2) == program(8)


def test_diagnostics_tell_a_spike_from_its_rotations():
    layer, x = frames.FrameAverage(frames.TensorTrain(256), kind="haar"), 3 * np.eye(256)
    variables = jax.jit(layer.init)(KEY, x)

    @jax.jit
    def measure(variables):
        bound = layer.clone(spec=frames.Spec(per_frame_loss=True, top=2, validation_top=16)).bind(
            variables
        )
        values = bound.diagnostics(x, jax.random.key(1), task_loss=lambda y: y[:, 0])
        return values, bound(x, train=True).var(0).mean(), jax.grad(lambda x: bound(x)[0])(x[0])

    values, variance, gradient = measure(variables)
    floor = values["gaussian_top_energy"]
    assert_close(
        [values[name] for name in ("top_energy", "input_norm", "input_peak", "bulk_error")],
        [1, 3, 3, 16],
    )
    assert_close([values["rotated_top_energy"], values["fresh_top_energy"]], [floor, floor], 0.02)
    assert_close(
        [values["frame_variance"], values["gradient_top_energy"]],
        [variance, naive_top(gradient, 16)],
    )


def test_spikes_have_the_size_and_width_asked_for(rng):
    x = rng.normal(size=(19, 30)).astype(np.float32)
    added = frames.spike(KEY, x, 4, 2.0) - x
    assert (np.count_nonzero(added, 1) == 4).all()
    assert_close(np.linalg.norm(added, axis=1), 2 * np.linalg.norm(x, axis=1))
    spiked = frames.spike_weights(KEY, {"kernel": x, "bias": x[0]}, 4, 2.0)
    assert np.diff(np.flatnonzero(spiked["kernel"] - x)).tolist() == [1, 1, 1]
    assert_close(np.linalg.norm(spiked["kernel"] - x), 2 * np.linalg.norm(x))
    assert (spiked["bias"] == x[0]).all()


def test_the_gradient_term_sees_new_labels_and_a_modules_other_variables(rng):
    inner = nn.Sequential(
        [nn.BatchNorm(use_running_average=True), nn.Dropout(0.1, deterministic=False)]
    )
    layer, x = (
        frames.FrameAverage(inner, spec=frames.Spec(gradient_weight=1)),
        rng.normal(size=(2, 8)),
    )
    bound = layer.bind(layer.init(KEY, x))

    def task_loss(y):
        return y @ direction

    values = []
    for direction in (np.eye(8)[0], np.arange(8.0)):  # noqa: B007
        values.append(bound.penalty(x, task_loss=task_loss, key=KEY)[1].gradient_top_energy)
    assert values[0] > values[1] + 0.1


def test_the_order_is_the_layers_and_is_never_guessed_from_names(rng):
    x, params = rng.normal(size=(3, 27)), dict.fromkeys(["inputs", "output", "bias"], np.ones(2))
    assert_close(frames.penalty({"layer": params}, x)[0], naive_top(x, 5).mean())
    assert_close(frames.penalty({}, x, layer=frames.Contraction(27))[0], naive_top(x, 3).mean())


def test_a_layer_made_in_a_compact_method_has_the_same_penalty(rng):
    def build():
        return frames.FrameAverage(frames.Contraction(8, 2), 2, spec=frames.Spec(gradient_weight=1))

    def penalize(layer, x):
        return layer(x), layer.penalty(x, task_loss=lambda y: (y**2).sum(-1))[0]

    class Parent(nn.Module):
        @nn.compact
        def __call__(self, x):
            return penalize(build(), x)

    x = rng.normal(size=(3, 8))
    nested, variables = jax.jit(Parent().init_with_output)(jax.random.key(0), x)
    own = {
        "params": {"layer": variables["params"]["Contraction_0"]},
        "constants": variables["constants"]["FrameAverage_0"],
    }
    assert_close(nested, jax.jit(lambda x: penalize(build().bind(own), x))(x))


@pytest.mark.parametrize("kind", KINDS)
def test_frames_among_decayed_parameters_stay_as_drawn(kind):
    drawn, optimizer = frames.sample(KEY, 8, 2, kind=kind), optax.adamw(0.5, weight_decay=1)

    def step(_, carry):
        rotations, moments = carry
        grads = jax.grad(lambda r: frames.average(jnp.sin, r, np.arange(8)).sum())(rotations)
        updates, moments = optimizer.update(grads, moments, rotations)
        return optax.apply_updates(rotations, updates), moments

    decayed, _ = jax.lax.fori_loop(0, 80, step, (drawn, optimizer.init(drawn)))
    assert all(np.abs(leaf).max() < 1e-20 for leaf in jax.tree.leaves(decayed))
    assert_close(matrices(decayed, 8), matrices(drawn, 8), 1e-5)
    if kind == "haar":
        assert np.isnan(matrices(jax.tree.map(lambda r: r + 0.1, drawn), 8)).all()


@pytest.mark.parametrize("clip, expected", [(5, [0, 3, 5, 5]), (300, [0, 3, 100, 200])])
def test_integers_are_clipped_as_numbers(clip, expected):
    layer = frames.FrameAverage(nn.Sequential((lambda x: x,)), clip=clip)
    y, _ = jax.jit(layer.init_with_output)(KEY, np.uint8([0, 3, 100, 200]))
    assert_close(y, np.array(expected), 1e-6)


def test_the_relative_clip_matches_its_formula_and_is_folded(rng):
    def upper(x):
        limit = np.inf
        for _ in range(3):
            limit = 5 * np.clip(x, 0, limit).mean(-1, keepdims=True)
        return limit

    x = np.maximum(rng.normal(size=(3, 64)), 0) * np.array([[1], [1e20], [1e-20]])
    spiked = x + x.max(1, keepdims=True) * 10 * (np.eye(64)[0] - np.eye(64)[1])
    expected = np.clip(spiked, -upper(-spiked), upper(spiked))
    assert (np.abs(expected - x).max(1) < 1.5 * x.max(1)).all()

    layer = frames.FrameAverage(frames.TensorTrain(64, 1), 2, clip="relative")

    @jax.jit
    def outputs():
        y, variables = layer.init_with_output(KEY, spiked)
        folded, folded_variables = layer.bind(variables).fold()
        plain = layer.clone(clip=None).apply(variables, expected)
        return list(y), list(folded.apply(folded_variables, spiked)), list(plain)

    y, folded, plain = outputs()
    assert_close([y, folded], [plain, plain])


@pytest.mark.parametrize(
    "scale, dtype", [(1e25, np.float32), (1e-25, np.float32), (300, np.float16), (99, np.uint8)]
)
def test_norms_hold_at_any_scale_and_type(rng, scale, dtype):
    x = (scale * rng.uniform(size=(2, 8))).astype(dtype)

    @jax.jit
    def measure(x):
        values = frames.diagnostics(jnp.sin, frames.sample(KEY, 8, 1), x, KEY, frames.Spec())
        return values["input_norm"], frames.spike(KEY, x, 2, 1), frames.spike_weights(KEY, x, 2, 1)

    exact, (norm, spiked, weights) = x.astype(float), jax.device_get(measure(x))
    norms = np.linalg.norm(exact, axis=1)
    assert_close([norm, np.linalg.norm(spiked - exact, axis=1)], [norms.mean(), norms])
    assert_close(np.linalg.norm(weights - exact), np.linalg.norm(exact), 2e-3)


def test_keywords_reach_the_wrapped_module_in_every_method():
    class Gate(nn.Module):
        def __call__(self, x, *, train, gain, mask):
            return gain * x * mask if train else x

    layer = frames.FrameAverage(Gate(), 2, "identity", spec=frames.Spec(gradient_weight=1))
    x, options = np.ones((1, 4)), {"train": True, "gain": 3}
    call = {"call_keywords": {"mask": np.eye(4)[0]}, "output_gradient": x}

    def methods(layer):
        return (
            layer(x, mask=np.eye(4)[0], **options),
            layer.penalty(x, **call, **options)[1].gradient_top_energy,
            layer.diagnostics(x, KEY, **call, **options)["gradient_top_energy"],
        )

    outputs, _ = jax.jit(lambda: layer.init_with_output(KEY, method=methods))()
    assert_close(outputs, (3 * np.eye(4)[:1], 1, 1))


def test_running_statistics_are_averaged_over_the_frames_and_updated_once(rng):
    inner = nn.BatchNorm(use_running_average=False, momentum=0.5)
    layer = frames.FrameAverage(inner, 3, spec=frames.Spec(gradient_weight=1))
    x = rng.normal(size=(jax.device_count(), 5, 4))
    variables = jax.jit(layer.init)(KEY, x[0])

    def step(x):
        def both(layer):
            return layer(x), layer.penalty(x, output_gradient=x)

        return layer.apply(variables, method=both, mutable="batch_stats")[1]["batch_stats"]

    views = x[0] @ matrices(variables["constants"]["frames"], 4).mT
    expected = {"mean": views.mean((0, 1)) / 2, "var": (1 + views.var(1).mean(0)) / 2}
    assert_close(jax.tree.map(lambda s: np.asarray(s)[0], jax.pmap(step)(x)), expected)


def test_any_module_can_be_averaged(rng):
    layer, x = frames.FrameAverage(nn.Dense(8), count=3), rng.normal(size=(4, 8))
    y, variables = jax.jit(layer.init_with_output)(KEY, x)
    kernel = variables["params"]["layer"]["kernel"]
    assert_close(
        y, sum(x @ m.T @ kernel @ m for m in matrices(variables["constants"]["frames"], 8)) / 3
    )


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda f: frames.sample(KEY, 0, 2), "n must"),
        (lambda f: frames.rotate(f, np.ones((2, 5))), "x must"),
        (lambda f: frames.unrotate(f, np.ones((3, 2, 4))), "y must"),
        (lambda f: frames.top_energy(np.ones((2, 4)), 5), "b must"),
        (
            lambda f: frames.penalty({}, np.ones((2, 4)), frames.Spec(gradient_weight=1), frames=f),
            "task_loss",
        ),
        (lambda f: frames.penalty({}, np.ones((2, 4)), mask=np.ones(4, bool)), "mask must"),
        (lambda f: frames.penalty({}, np.ones((2, 4)), mask=np.ones((2, 4), bool)), "mask must"),
        (lambda f: frames.FrameAverage(nn.Dense(4), clip="on").init(KEY, np.ones(4)), "clip must"),
        (lambda f: frames.FrameAverage(nn.Dense(3)).init(KEY, np.ones((2, 4))), "keep the shape"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(frames.sample(KEY, 4, 2))
