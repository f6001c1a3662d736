"""The choices made for accelerators: their results on a CPU, and their lowered programs."""

import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, assert_matches

import bhreg
from bhreg import devices

KEY = jax.random.key(0)


@pytest.fixture
def tune(monkeypatch):
    def tune(tuning):
        monkeypatch.setattr(devices, "tuning", lambda: tuning)
        jax.clear_caches()

    yield tune
    jax.clear_caches()


def lowered(platform, basis, batch, spec=bhreg.PRESETS["default"], dtype=jnp.float32):
    """The text of a layer's gradient, with its penalty."""
    layer, h = bhreg.Polynomial(basis, 4, spec=spec), jax.ShapeDtypeStruct((batch, basis.n), dtype)

    def loss(variables, h):
        penalty, _ = layer.apply(variables, h, key=KEY, method="penalty")
        return jnp.sum(layer.apply(variables, h) ** 2) + penalty

    export = jax.export.export(jax.jit(jax.grad(loss, (0, 1))), platforms=[platform])
    return export(jax.eval_shape(layer.init, KEY, h), h).mlir_module()


def products(text):
    """Those in three passes, once the others are known to be at the highest precision."""
    dots = re.findall(r"stablehlo\.dot_general.*", text)
    assert dots
    assert all("num_primitive_operations = 3" in dot or "HIGHEST" in dot for dot in dots)
    return [dot for dot in dots if "HIGHEST" not in dot]


@pytest.mark.parametrize(
    "platform, capability, expected",
    [
        ("cpu", "", devices.CPU),
        ("tpu", "", devices.ACCELERATOR),
        ("gpu", "12.0", devices.ACCELERATOR),
        ("gpu", "7.5", devices.ACCELERATOR._replace(precision="highest")),
        ("gpu", "gfx90a", devices.ACCELERATOR._replace(precision="highest")),
    ],
)
def test_each_device_gets_what_it_supports(monkeypatch, platform, capability, expected):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert devices.tuning() == expected
    with jax.default_matmul_precision("highest"):
        assert devices.tuning() == expected._replace(precision="highest")


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_accelerators_step_has_no_loop_and_three_passes_for_large_products(tune, platform):
    basis = bhreg.full_basis(32, 8, 3)
    tune(devices.CPU)
    text = lowered(platform, basis, 2048, dtype=jnp.bfloat16)
    assert "stablehlo.while" in text and not products(text)
    tune(devices.ACCELERATOR)
    text = lowered(platform, basis, 2048, dtype=jnp.bfloat16)
    assert not re.search(r"stablehlo\.(while|case|if)\b", text)
    assert len(products(text)) == 3 * 2  # each stack of three variables, forward and twice back
    scatters = re.findall(r'"stablehlo\.scatter".*', text)
    assert scatters and all("unique_indices = true" in scatter for scatter in scatters)


def test_phases_scattered_terms_and_small_products_keep_full_precision(tune):
    tune(devices.ACCELERATOR)
    spec = bhreg.Spec(form="probes", probes=2048)
    assert not products(lowered("cuda", bhreg.full_basis(32, 8, 3), 32, spec))
    text = lowered("cuda", bhreg.random_basis(256, 8, 3, 20_000), 1024)
    assert not products(text) and "stablehlo.while" not in text


@pytest.mark.parametrize("held", [200, 2**28])
@pytest.mark.parametrize("side", [devices.CPU, devices.ACCELERATOR], ids=["cpu", "accelerator"])
def test_each_sides_choices_match_the_formula_whole_and_in_chunks(
    rng, tune, monkeypatch, side, held
):
    tune(side._replace(held=held, gathered=held, precision=devices.tuning().precision))
    monkeypatch.setattr(devices, "LARGE", 0)
    basis = bhreg.random_basis(8, 7, 7, 600)
    assert {stack.leading for stack in basis.stacks} == {1, 2} and len(basis.scattered) > 64
    assert_matches(
        lambda c, h: bhreg.evaluate(c, h, basis),
        lambda c, h: jnp.prod(h[:, None] ** basis.exponents(), -1) @ c,
        rng.normal(size=600),
        rng.uniform(-1, 1, (135, 8)),
    )


def test_three_passes_hold_five_digits_where_one_holds_two(rng, monkeypatch):
    """A CPU takes the algorithm's name and multiplies in float32, so its rounding is made here."""
    basis = bhreg.full_basis(16, 6, 3)
    coeffs, h = rng.normal(size=len(basis)), rng.uniform(-1, 1, (64, 16))
    expected = np.prod(h[:, None] ** basis.exponents(), -1) @ coeffs

    def in_passes(count):
        def matmul(a, b):
            high = [jax.lax.reduce_precision(x, 8, 7) for x in (a, b)]
            low = [jax.lax.reduce_precision(x, 8, 7) for x in (a - high[0], b - high[1])]
            return sum([high[0] @ high[1], high[0] @ low[1], low[0] @ high[1]][:count])

        monkeypatch.setattr(devices, "matmul", matmul)
        with jax.disable_jit():
            return bhreg.evaluate(coeffs, h, basis)

    assert_close(in_passes(3), expected, 1e-5)
    assert np.abs(in_passes(1) - expected).max() > 5e-4 * np.abs(expected).max()
