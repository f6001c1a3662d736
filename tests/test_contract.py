"""What the three layers and their penalties all promise."""

import functools
import pickle
from pathlib import Path

import flax.linen as nn
import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close

import bhreg
import frames
import poissonrf

KEY, X = jax.random.key(0), np.random.default_rng(0).normal(size=(4, 2, 4)).astype(np.float32)


def polynomial(**options):
    spec = bhreg.Spec(every=2, validation_probes=2)
    return bhreg.Polynomial(bhreg.full_basis(4, 2, 2), 4, spec=spec, **options)


def framed(param_dtype=None, wrap=lambda module: module, **options):
    inner = wrap(frames.Contraction(4, 2, param_dtype=param_dtype))
    spec = frames.Spec(rotated=True, gradient_weight=1, schedule=True)
    return frames.FrameAverage(inner, 2, spec=spec, **options)


def poisson(param_dtype=None, wrap=lambda module: module, sparse=False, **options):
    kernel = wrap(poissonrf.ProductKernel(3, param_dtype=param_dtype))
    spec = poissonrf.Spec(normalize=False)
    return poissonrf.PoissonFeatures(kernel, 4, [0.5, 1, 2], sparse=sparse, spec=spec, **options)


every_layer = pytest.mark.parametrize("build", [polynomial, framed, poisson])


def task(layer, x):
    """What the frames' gradient term needs."""
    return {"output_gradient": x + 1} if isinstance(layer, frames.FrameAverage) else {}


def penalize(layer, x, **keywords):
    """A penalty at a state where it is not 0."""
    state = frames.State(*jnp.full(3, 0.5)) if isinstance(layer, frames.FrameAverage) else None
    return layer.penalty(x, key=KEY, state=state, **task(layer, x), **keywords)


@functools.cache
def variables_of(build):
    """Random variables, which are quicker to make than to compile `init` for."""
    normal, shapes = np.random.default_rng(1).normal, jax.eval_shape(build().init, KEY, X)
    return jax.tree.map(lambda leaf: np.float32(normal(size=leaf.shape)), shapes)


@functools.partial(jax.jit, static_argnames=("build", "axis_name"))
def measure(build, x, mask=None, axis_name=None):
    """The penalty, its `Info` and its gradients."""

    def penalty(params, x):
        bound = build().bind(variables_of(build) | {"params": params})
        return penalize(bound, x, mask=mask, axis_name=axis_name)

    both = jax.value_and_grad(penalty, (0, 1), has_aux=True)
    (value, info), (grads, input_grads) = both(variables_of(build)["params"], x)
    return (value, info, grads), input_grads


@every_layer
def test_padding_changes_nothing_on_any_device(build):
    mask = np.array([[1, 1], [1, 0], [1, 1], [0, 0]], bool)  # three examples, and then two
    padded = np.where(mask[..., None], X, np.float32([np.nan, np.inf, 1e30, 0]))
    expected, _ = measure(build, X[mask])

    @functools.partial(jax.pmap, axis_name="devices")
    def split(x, mask):
        results, input_grads = measure(build, x, mask, "devices")
        return jax.lax.pmean(results, "devices"), input_grads

    shards = min(jax.device_count(), 2), -1, 2
    results, input_grads = jax.device_get(split(padded.reshape(*shards, 4), mask.reshape(shards)))
    assert_close(jax.tree.map(lambda leaf: leaf[0], results), expected)
    assert not input_grads.reshape(X.shape)[~mask].any()
    assert expected[0] == expected[1].penalty != 0

    if build is not polynomial:  # whose penalty is of its coefficients alone
        (value, info, grads), _ = split(padded.reshape(*shards, 4), (mask & False).reshape(shards))
        assert not any(np.any(leaf) for leaf in jax.tree.leaves((value, grads)))
        assert all(np.all(leaf == 0.5) for leaf in jax.tree.leaves(info.state))


@pytest.mark.parametrize("build", [framed, poisson])
def test_diagnostics_leave_out_whole_sequences(build):
    @jax.jit
    def diagnostics(x, mask=None):
        layer = build().bind(variables_of(build))
        return layer.diagnostics(x, KEY, mask=mask, **task(layer, x))

    padded = np.concatenate([X[:3], np.nan * X[3:]])
    assert_close(diagnostics(padded, np.arange(4) < 3), diagnostics(X[:3].reshape(-1, 4)))


@pytest.mark.parametrize("build", [polynomial, framed])
def test_a_state_that_is_needed_cannot_be_left_out(build):
    layer = build().bind(variables_of(build))
    with pytest.raises(ValueError, match="state=None"):
        layer.penalty(X, key=KEY, **task(layer, X))

    @jax.jit
    def call(state):
        return layer.penalty(X, key=KEY, state=state, **task(layer, X))

    _, first = jax.eval_shape(call, None)
    ones = jax.tree.map(jnp.ones_like, first.state)  # a call that `every` skips
    value, info = call(ones._replace(weight=0.0) if build is framed else ones)
    assert value == info.penalty == 0


@every_layer
def test_types_follow_a_dense_layers(build):
    def types(x, **options):
        def run(layer):
            return layer(x), penalize(layer, x)[0]

        outputs, variables = jax.eval_shape(
            lambda: build(**options).init_with_output(KEY, method=run)
        )
        return [leaf.dtype.name for leaf in (*outputs, jax.tree.leaves(variables["params"])[0])]

    half = jnp.bfloat16
    assert types(X.astype(half), param_dtype=half) == ["bfloat16", "float32", "bfloat16"]
    assert types(X, dtype=half) == ["bfloat16", "float32", "float32"]
    assert types(X.astype(half)) == types(X.astype(np.uint8)) == ["float32"] * 3


@every_layer
def test_bfloat16_loses_only_its_own_rounding(build):
    half = jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), (variables_of(build), X))
    y, exact = jax.jit(lambda *cases: [build().apply(*case) for case in cases])(
        half, jax.tree.map(np.float32, half)
    )
    assert y.dtype == jnp.bfloat16
    if build is framed:  # whose views stay in bfloat16
        assert_close(np.float32(y), exact, 2**-6)
    else:
        np.testing.assert_allclose(np.float32(y), exact, rtol=2**-8)


@every_layer
def test_equal_and_unpickled_layers_share_a_trace(build):
    traces = []
    f = jax.jit(lambda layer: traces.append(layer), static_argnums=0)
    for layer in (build(), build(), pickle.loads(pickle.dumps(build()))):
        f(layer)
    if build is poisson:
        f(build().clone(rates=jnp.array([0.5, 1, 2])))
    assert len(traces) == 1


@pytest.mark.parametrize("build", [polynomial, framed, functools.partial(poisson, sparse=True)])
@pytest.mark.parametrize("store", ["msgpack", pytest.param("orbax", marks=pytest.mark.thorough)])
def test_variables_restored_with_no_target_work(build, store):
    layer = build()
    shapes = jax.eval_shape(layer.init, KEY, X)
    variables = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), shapes)
    if store == "msgpack":
        restored = flax.serialization.msgpack_restore(flax.serialization.to_bytes(variables))
    else:
        import orbax.checkpoint as ocp

        ocp.PyTreeCheckpointer().save(Path.cwd() / "saved", variables)
        restored = ocp.PyTreeCheckpointer().restore(Path.cwd() / "saved")

    def program(variables):
        bound = layer.bind(jax.tree.map(np.asarray, variables))
        return jax.jit(lambda x: (bound(x), penalize(bound, x))).lower(X).as_text()

    assert program(restored) == program(variables)


@every_layer
@pytest.mark.parametrize("first", ["penalty", "diagnostics"])
def test_any_method_may_come_first_in_a_scanned_and_rematerialised_block(build, first):
    options = {} if build is polynomial else {"wrap": lambda m: nn.Sequential((nn.Dense(4), m))}

    class Block(nn.Module):
        early: bool

        @nn.compact
        def __call__(self, x, _):
            layer = build(**options)  # the inner modules belong to this block
            if self.early and first == "diagnostics":
                layer.diagnostics(x, KEY, **task(layer, x))
            elif self.early and self.is_initializing():
                layer.penalty(x, key=KEY, **task(layer, x))
            y = layer(x)
            return y, penalize(layer, x)[0]

    axes = {"variable_axes": {True: 0}, "split_rngs": {"params": True}, "length": 2}
    stack = nn.scan(nn.remat(Block), **axes)
    variables = jax.eval_shape(stack(True).init, KEY, X, None)
    assert variables == jax.eval_shape(stack(False).init, KEY, X, None)
    assert jax.eval_shape(stack(True).apply, variables, X, None)[1].shape == (2,)
