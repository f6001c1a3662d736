"""The public functions under shard_map, vmap, strict rank promotion and 64-bit mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close

import bhreg
import frames
import poissonrf

KEY, RATES = jax.random.key(0), np.float32([0.1, 0.5, 1, 2])
BASIS, ROTATIONS = bhreg.full_basis(4, 2, 2), frames.sample(KEY, 4, 2)
XI = np.linspace(-1, 2, 12, dtype=np.float32).reshape(3, 4)


def coeffs(x):
    return x.ravel()[:10]


FUNCTIONS = {
    "evaluate": lambda x: bhreg.evaluate(coeffs(x), x, BASIS),
    "probe_penalty": lambda x: bhreg.probe_penalty(coeffs(x), x[0], BASIS),
    "sup_bounds": lambda x: bhreg.sup_bounds(coeffs(x), KEY, BASIS, starts=2, rounds=1),
    "every": lambda x: bhreg.penalty(
        {"coeffs": coeffs(x)}, x, bhreg.Spec(every=2), basis=BASIS, state=None
    )[0],
    "average": lambda x: frames.average(jnp.tanh, ROTATIONS, x),
    "coherence": lambda x: (frames.top_energy(x, 2), frames.bulk_error(x, 3)),
    "counts": lambda x: poissonrf.center(
        poissonrf.sample_counts(KEY, x[0, 0] ** 2, 3), x[0, 0] ** 2
    ),
    "features": lambda x: [poissonrf.features(x, XI, order) for order in (2, 3)],
    "add_one": lambda x: (poissonrf.add_one(x, XI, RATES, [0, 2]), poissonrf.variance(x)),
    "energy": lambda x: (poissonrf.energy(x, XI, RATES), poissonrf.expected_energy(x, RATES)),
    "sampled_energy": lambda x: poissonrf.sampled_energy(x, XI, RATES, KEY, 2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_shard_gets_the_result_of_a_plain_call(rng, name):
    f, devices = FUNCTIONS[name], jax.devices()
    x = rng.normal(size=(len(devices), 2, 3, 4))
    mesh, split = jax.sharding.Mesh(devices, "d"), jax.P("d")
    with jax.numpy_rank_promotion("raise"):
        sharded = jax.jit(jax.shard_map(jax.vmap(f), mesh=mesh, in_specs=split, out_specs=split))(x)
        assert_close(jax.tree.map(lambda y: np.asarray(y)[-1], sharded), jax.jit(f)(x[-1]), 1e-3)


LAYERS = {
    "polynomial": bhreg.Polynomial(
        BASIS, 2, spec=bhreg.Spec(form="probes", moving_max=0.9, every=2)
    ),
    "frames": frames.FrameAverage(frames.TensorTrain(4, 2), 2, spec=frames.Spec(schedule=True)),
    "poisson": poissonrf.PoissonFeatures(poissonrf.ProductKernel(4), 3, tuple(RATES), sparse=True),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_64_bit_mode_keeps_each_width(name, dtype):
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        outputs = jax.eval_shape(FUNCTIONS[name], np.ones((2, 3, 4), dtype))
    assert {leaf.dtype for leaf in jax.tree.leaves(outputs)} == {np.dtype(dtype)}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_an_empty_batch(name):
    outputs, _ = jax.eval_shape(LAYERS[name].init_with_output, KEY, np.ones((0, 4)))
    assert len(outputs) == 0


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_64_bits_extra_axes_and_a_sharded_batch(rng, name):
    layer, x = LAYERS[name], rng.normal(size=(jax.device_count(), 3, 4))

    @jax.jit
    def outputs(x):
        bound = layer.bind(layer.init(KEY, np.ones((1, 4))))
        _, info = bound.penalty(x, key=KEY, state=None)
        return bound(x).ravel(), info.penalty, bound.penalty(x, key=KEY, state=info.state)[0]

    split = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "d"), jax.P("d"))
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        sharded = outputs(jax.device_put(x, split))
        assert_close(sharded, outputs(x.reshape(-1, 4)), 1e-6)
    assert sharded[0].dtype == np.float64


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_penalty_lower_on_an_explicit_mesh(name):
    layer = LAYERS[name].clone(sparse=False) if name == "poisson" else LAYERS[name]
    shapes = jax.eval_shape(layer.init, KEY, np.ones((1, 4)))
    bound = layer.bind(jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes))
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("d",))):
        x = jax.device_put(np.ones((4 * jax.device_count(), 4)), jax.P("d"))
        gradient = jax.jit(
            jax.grad(lambda x: bound(x).sum() + bound.penalty(x, key=KEY, state=None)[0])
        )
        assert gradient.lower(x).out_info.shape == x.shape


def test_penalties_split_over_devices_match_those_of_the_whole_batch(rng):
    kernel = poissonrf.ProductKernel(4)
    params = {"kernel": {"weights": rng.normal(size=(4, 4)), "bias": np.zeros(4)}}
    sampled = poissonrf.Spec(energy="sampled", normalize=False, samples=2)

    def total(params, x, axis_name=None):
        value, _ = poissonrf.penalty(
            params, x, sampled, xi=XI, rates=RATES, kernel=kernel, key=KEY, axis_name=axis_name
        )
        return value, frames.penalty(
            {}, x, frames.Spec(schedule=True), state=None, axis_name=axis_name
        )[1]

    def on_device(x):
        return jax.lax.pmean(jax.value_and_grad(total, has_aux=True)(params, x, "d"), "d")

    x = rng.normal(size=(2, jax.device_count(), 3, 4))  # the first axis stands for frames
    whole = jax.jit(jax.value_and_grad(total, has_aux=True))(params, x.reshape(2, -1, 4))
    assert_close(jax.pmap(on_device, "d", in_axes=1, out_axes=None)(x), whole)
