"""`reglab.penalized_apply`, against direct calls of each package's penalty."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close
from nets import BASIS, RATES, SCHEDULED, Deep, Net, Odd, Step

import bhreg
import frames
import poissonrf
import reglab

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(6, 5)).astype(np.float32)
FRAMED = frames.FrameAverage(frames.TensorTrain(4, rank=2), count=2, spec=SCHEDULED)


def loss(y):
    return (jnp.sin(y) ** 2).reshape(len(y), -1).mean(1)


def test_each_penalty_is_a_direct_call_of_its_package():
    variables = jax.jit(Net().init, static_argnums=2)(KEY, X, False)
    params, inputs = variables["params"], {}

    def note(call, args, keywords, context):
        if context.method_name == "__call__":
            inputs[context.module.name] = args[0]
        return call(*args, **keywords)

    @jax.jit
    def both():
        with nn.intercept_methods(note):
            y = Net().apply(variables, X, False)
        poisson, _ = poissonrf.penalty(
            {"kernel": params["ProductKernel_0"]},
            inputs["PoissonFeatures_0"],
            kernel=poissonrf.ProductKernel(8),
            xi=variables["constants"]["PoissonFeatures_0"]["xi"],
            rates=np.array(RATES),
        )
        direct = {
            "Residual_0/FrameAverage_0": frames.penalty({}, inputs["FrameAverage_0"])[0],
            "PoissonFeatures_0": poisson,
            "head": bhreg.penalty(params["head"], None, basis=BASIS)[0],
        }
        return (y, direct), reglab.penalized_apply(Net(), variables, X, train=False)

    expected, (y, found) = both()
    assert {site: p.method for site, p in found.items()} == {
        "Residual_0/FrameAverage_0": "frames", "PoissonFeatures_0": "poisson", "head": "bh"
    }  # fmt: skip
    assert_close((y, {site: p.value for site, p in found.items()}), expected, 1e-6)


def unrolled(variables, x, states):
    """`Deep` by hand, with each penalty's `task_loss` running the rest of the model."""
    params, constants = variables["params"], variables["constants"]
    stack = params["stack"], constants["stack"]
    steps = [jax.tree.map(lambda leaf, k=k: leaf[k], stack) for k in range(3)]
    steps += [(params["twice"], constants["twice"])] * 2

    def rest(x, start):
        for own, fixed in steps[start:]:
            x, _ = Step(parent=None).apply({"params": own, "constants": fixed}, x)
        return x

    x, found = nn.Dense(4).apply({"params": params["Dense_0"]}, x[..., None]), []
    for k, (own, fixed) in enumerate(steps):
        h = nn.softplus(nn.Dense(4).apply({"params": own["Dense_0"]}, x))
        layer = FRAMED.bind(
            {"params": {"layer": own["TensorTrain_0"]}, "constants": fixed["FrameAverage_0"]}
        )
        task_loss = lambda y, x=x, k=k: loss(rest(x + y, k + 1))  # noqa: E731
        found.append(layer.penalty(h, task_loss=task_loss, state=states[k]))
        x = x + layer(h)
    return sum(value for value, _ in found), [info.state for _, info in found]


def test_scanned_rematerialised_and_repeated_layers_have_their_gradients_and_states():
    variables = jax.jit(Deep().init)(KEY, X)
    states = [frames.State(*np.float32([0.1 * (k + 1), 2, 2])) for k in range(5)]

    def by_site(states):
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *states[:3])
        names = "stack/FrameAverage_0", "twice/FrameAverage_0", "twice/FrameAverage_0#2"
        return dict(zip(names, [stacked, *states[3:]], strict=True))

    def found(params):
        _, penalties = reglab.penalized_apply(
            Deep(), variables | {"params": params}, X, task_loss=loss, state=by_site(states)
        )
        after = {site: penalty.info.state for site, penalty in penalties.items()}
        return sum(penalty.value for penalty in penalties.values()), after

    def expected(params):
        value, after = unrolled(variables | {"params": params}, X, states)
        return value, by_site(after)

    got, wanted = (
        jax.jit(jax.value_and_grad(f, has_aux=True))(variables["params"]) for f in (found, expected)
    )
    assert_close(got, wanted, 1e-3, floor=1e-6)
    with pytest.raises(ValueError, match="state"):
        jax.eval_shape(lambda: reglab.penalized_apply(Deep(), variables, X, task_loss=loss))


@pytest.mark.parametrize("check", [True, False])
def test_a_penalty_that_cannot_leave_a_scan_is_refused_with_the_way_out(check):
    def recurrent(**options):
        shared = {"variable_broadcast": ["params", "constants"], "split_rngs": {"params": False}}
        return nn.scan(Step, length=3, **shared, **options)(frames.Spec())

    x = X[:, :4]
    variables = jax.jit(recurrent().init)(KEY, x, None)
    with pytest.raises(ValueError, match=r'FrameAverage_0 cannot leave.*"penalties": 0'):
        reglab.penalized_apply(recurrent(check_constancy_invariants=check), variables, x, None)
    _, found = reglab.penalized_apply(recurrent(variable_axes={"penalties": 0}), variables, x, None)
    assert found["FrameAverage_0"].info.penalty.shape == (3,)


def test_padding_is_masked_and_mutable_collections_are_returned():
    variables = jax.jit(Net().init, static_argnums=2)(KEY, X, False)

    @jax.jit
    def values(x, mask):
        _, found = reglab.penalized_apply(Net(), variables, x, False, mask=mask)
        return [penalty.value for penalty in found.values()]

    assert_close(values(np.concatenate([X, 9 + X]), np.arange(12) < 6), values(X, None))

    def step():
        options = {"rngs": {"dropout": KEY}, "mutable": ["batch_stats"]}
        ours, _ = reglab.penalized_apply(Net(), variables, X, True, **options)
        return ours, Net().apply(variables, X, True, **options)

    ours, plain = jax.jit(jax.vmap(step, axis_name="devices", axis_size=1))()
    assert jax.tree.structure(ours) == jax.tree.structure(plain)
    assert_close(ours, plain, 1e-6)


def test_a_jitted_layer_is_visited_anew_each_time():
    variables, site = Odd().init(KEY, X), "jitted/FrameAverage_0"

    def found(x, **options):
        return reglab.penalized_apply(Odd(), variables, x, **options)[1]

    assert found(X, skip=[site]) == {}
    whole, masked = found(X)[site].value, found(X, mask=np.arange(6) < 2)[site].value
    assert_close(masked, found(X[:2], method=Odd.__call__)[site].value, 1e-6)
    assert abs(masked - whole) > 1e-4


def test_a_layer_alone_a_subclass_and_a_layer_inside_frames_are_found():
    class Doubled(bhreg.Polynomial):
        def __call__(self, h):
            return 2 * super().__call__(h)

    x = X[:, :4]
    inner = poissonrf.PoissonFeatures(poissonrf.ProductKernel(8), 4, RATES)
    for module, sites in [(Doubled(BASIS), {""}), (frames.FrameAverage(inner), {"", "layer"})]:
        variables = jax.eval_shape(module.init, KEY, x)
        _, found = jax.eval_shape(lambda v, m=module: reglab.penalized_apply(m, v, x), variables)
        assert set(found) == sites
