import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, assert_finite, assert_matches

import frames

KEY = jax.random.key(0)


def matrices(rotations, n):
    """Rᵣ as `[count, n, n]`."""
    return np.asarray(frames.rotate(rotations, np.eye(n)), np.float64).transpose(0, 2, 1)


def naive_top(x, b):
    return jnp.sort(x**2)[..., -b:].sum(-1) / (x**2).sum(-1)


def naive_contraction(params, x):
    n = x.shape[-1]
    tensor = jnp.einsum("ki,jk,lk->ijl", params["output"], *(n**0.5 * params["inputs"]))
    return jnp.einsum("ijl,...j,...l->...i", tensor, x, x) / n + params["bias"]


@pytest.mark.parametrize("n", [1, 2, 12, 97, 256, 784, 1031])
def test_frames_are_orthogonal_and_spread_a_spike(n):
    rotations = frames.sample(KEY, n, 2)
    r = matrices(rotations, n)
    identities = np.stack([np.eye(n)] * 2)
    assert_close(r @ r.transpose(0, 2, 1), identities, 1e-5)
    assert_close(frames.unrotate(rotations, identities), r, 1e-5)
    b = round(n**0.5)
    haar = np.random.default_rng(0).normal(size=(500, n))
    assert naive_top(r.transpose(0, 2, 1), b).mean(0).max() <= 1.25 * naive_top(haar, b).mean()


def test_average_matches_the_formula(rng):
    rotations = frames.sample(KEY, 72, 3)
    r = matrices(rotations, 72)
    assert_matches(
        lambda w, x: frames.average(lambda v: jnp.tanh(v @ w), rotations, x),
        lambda w, x: sum(jnp.tanh(x @ m.T @ w) @ m for m in r) / 3,
        rng.normal(size=(72, 72)) / 8,
        rng.normal(size=(2, 5, 72)),
    )


def test_tensor_train_matches_the_formula(rng):
    layer, x = frames.TensorTrain(features=12, rank=3, cores=3), rng.normal(size=(5, 30))

    def reference(p, x):
        cores = [p[f"core_{k}"] for k in range(3)]
        y = jnp.einsum("bijk,ailr,rjms,sknz->blmn", x.reshape(5, 3, 2, 5), *cores)
        return y.reshape(5, 12) + p["bias"]

    params = jax.jit(layer.init)(KEY, x)["params"]
    assert_matches(lambda p, x: layer.apply({"params": p}, x), reference, params, x)


def test_contraction_matches_the_formula(rng):
    layer, x = frames.Contraction(features=4, rank=5), rng.normal(size=(3, 6))
    params = jax.jit(layer.init)(KEY, x)["params"]
    assert_matches(lambda p, x: layer.apply({"params": p}, x), naive_contraction, params, x)


@pytest.mark.parametrize("layer", [frames.TensorTrain(256), frames.Contraction(256, order=4)])
def test_tensor_layers_start_with_outputs_near_unit_size(rng, layer):
    y, _ = jax.jit(layer.init_with_output)(KEY, rng.normal(size=(200, 256)))
    assert 0.7 < y.std() < 1.4


def test_top_energy_matches_the_formula(rng):
    x = rng.normal(size=(4, 30))
    assert_matches(lambda x: frames.top_energy(x, 5), lambda x: naive_top(x, 5), x)
    for scale in (1e-22, 1e20):
        assert_close(frames.top_energy(scale * x, 5), naive_top(x, 5), 1e-5)
    assert frames.top_energy(np.ones((1, 8)), 2) == 0.25
    assert_finite(jax.grad(lambda x: frames.top_energy(x, 2).sum())(np.zeros((2, 8))))


def test_bulk_error_is_small_when_flat_and_one_on_the_coherent_block(rng):
    x = rng.normal(size=64)
    inputs = np.stack([np.ones(64), np.arange(64) < 4, x])
    generic = (np.abs(8 * x / np.linalg.norm(x)) ** 3).mean() ** 3 / 64
    np.testing.assert_allclose(frames.bulk_error(inputs, 3), [1 / 64, 1, generic], rtol=1e-5)


@pytest.mark.parametrize("second_order", [True, False])
def test_the_specified_penalty_matches_the_pseudocode(rng, second_order):
    spec = dataclasses.replace(
        frames.PRESETS["specified"], gradient_weight=0.7, second_order=second_order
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
            lambda f: frames.penalty({}, np.ones((2, 4)), frames.PRESETS["specified"], frames=f),
            "task_loss",
        ),
        (lambda f: frames.FrameAverage(nn.Dense(3)).init(KEY, np.ones((2, 4))), "keep the shape"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(frames.sample(KEY, 4, 2))
