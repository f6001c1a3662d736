"""The cases of `poissonrf`. A size is written as batch × atoms × features."""

import functools
import importlib.util
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

import poissonrf
from benchmarks.timing import ON_CPU, Case, Contender, check, normal, with_gradient
from poissonrf import sampling

SIZES = [(32, 32, 64), (128, 128, 512), (256, 256, 512), (512, 512, 2048)]
FILLING = (4096, 128, 4096)  # an accelerator
SAMPLES = 16


def bare(a: Array, xi: Array) -> Array:
    return (a @ xi.T) ** 2 - a**2 @ (xi**2).T


def literal(a: Any, xi: Any, rates: Any) -> tuple[Any, Any]:
    """The features, and the energy from every atom's DᵣF. It takes PyTorch's tensors too."""
    others = (a @ xi.T)[:, :, None] - a[:, None] * xi[None]
    return bare(a, xi), ((2 * a[:, None] * others) ** 4 / rates).sum(2).mean(1)


def recomputed(a: Array, xi: Array, rates: Array, key: Array) -> tuple[Array, Array]:
    """The features, and the sampled energy by computing them again with each count raised."""
    chances = jnp.full(len(rates), SAMPLES / len(rates))

    def example(a: Array, values: Array, row: Array) -> Array:
        def raised(r: Array) -> Array:
            change = bare(a, xi.at[:, r].add(rates[r] ** -0.5)) - values
            return rates[r] * (change**4).mean() / chances[r]

        atoms = sampling.systematic(jax.random.fold_in(key, row), chances, SAMPLES)
        return jax.vmap(raised)(atoms).sum()

    return (values := bare(a, xi)), jax.vmap(example)(a, values, jnp.arange(len(a)))


def shared_atoms(a: Array, xi: Array, rates: Array, key: Array) -> tuple[Array, Array]:
    """The same with one draw of atoms for the whole batch, which is far cheaper to recompute."""
    atoms, values = jax.random.choice(key, len(rates), (SAMPLES,), replace=False), bare(a, xi)
    raised = jax.vmap(lambda r: bare(a, xi.at[:, r].add(rates[r] ** -0.5)))(atoms)
    return values, rates[atoms] @ ((raised - values) ** 4).mean(-1) * len(rates) / SAMPLES


def features() -> Iterator[Case]:
    if not ON_CPU:
        for filling in (FILLING, (8192, 1024, 4096)):
            a, xi, _ = _inputs(*filling)
            ours = with_gradient(poissonrf.features, a, xi)
            yield Case(f"`features`, {_name(filling)}", ours, _usual("two products", bare, a, xi))
        yield _third_order(FILLING)
        return
    for size, active in [*((size, 4) for size in SIZES), (SIZES[1], 0.05)]:
        a, xi, _ = _inputs(*size, active)
        work = f"`features`, {_name(size)}, {active} active"
        parts = {"two bare products": with_gradient(bare, a, xi)}
        check(Case(work, ours := with_gradient(poissonrf.features, a, xi), parts))
        yield Case(work, ours, parts=parts, flops=8 * a.size * len(xi))
    for size in [(128, 1024, 512), (128, 4096, 512), (256, 16384, 1024)]:
        a, xi, rates = _inputs(*size)
        ours = with_gradient(poissonrf.features, a, poissonrf.sparsify(xi, rates))
        peers = {"the dense path": with_gradient(poissonrf.features, a, xi)}
        yield Case(f"sparse `features`, {_name(size)}, 4 active", ours, peers)
    yield from map(_third_order, SIZES[1:3])


def energies() -> Iterator[Case]:
    if not ON_CPU:
        yield _exact((2048, 128, 4096))
        yield _layer(poissonrf.LowRankKernel(128), 2048, 2048)
        return
    for size in SIZES:
        a, xi, rates = _inputs(*size)
        both = with_gradient(
            lambda a, xi, r: (poissonrf.features(a, xi), poissonrf.expected_energy(a, r)),
            a,
            xi,
            rates,
        )
        parts = {"the features alone": with_gradient(poissonrf.features, a, xi)}
        yield Case(f"`features` and `expected_energy`, {_name(size)}", both, parts=parts)
    yield from map(_exact, SIZES)
    yield from map(_sampled, SIZES[:2])
    yield _layer(poissonrf.ProductKernel(128))
    yield _layer(poissonrf.LowRankKernel(128))
    yield _layer(poissonrf.FullKernel(32))


def _usual(name: str, f: Callable, *args: Any) -> dict[str, Contender]:
    """A formula as it stands, at the default precision: in JAX, and on a GPU in PyTorch too."""
    peers = {name: with_gradient(f, *args)}
    if not ON_CPU and importlib.util.find_spec("torch"):
        from benchmarks import pytorch

        peers["the same in compiled PyTorch"] = pytorch.with_gradient(f, *args)
    return peers


def _third_order(size: tuple[int, int, int]) -> Case:
    a, xi, _ = _inputs(*size)
    third = with_gradient(functools.partial(poissonrf.features, order=3), a, xi)
    parts = {"order 2": with_gradient(poissonrf.features, a, xi)}
    return Case(f"`features` of order 3, {_name(size)}", third, parts=parts)


def _exact(size: tuple[int, int, int]) -> Case:
    def ours(a: Array, xi: Array, rates: Array) -> tuple[Array, Array]:
        return poissonrf.features(a, xi), poissonrf.energy(a, xi, rates)

    args = _inputs(*size)
    is_held = not ON_CPU or math.prod(size) < 2**26
    peers = _usual("the literal formula", literal, *args) if is_held else {}
    parts = {"the features alone": with_gradient(poissonrf.features, *args[:2])}
    return Case(f"`features` and `energy`, {_name(size)}", with_gradient(ours, *args), peers, parts)


def _sampled(size: tuple[int, int, int]) -> Case:
    def ours(a: Array, xi: Array, rates: Array, key: Array) -> tuple[Array, Array]:
        return poissonrf.features(a, xi), poissonrf.sampled_energy(a, xi, rates, key, SAMPLES)

    args = (*_inputs(*size), jax.random.key(0))
    peers = {"recomputing F for each atom": with_gradient(recomputed, *args)}
    parts = {"recomputing F for atoms that the batch shares": with_gradient(shared_atoms, *args)}
    work = f"`features` and `sampled_energy` of 16 atoms, {_name(size)}"
    return Case(work, with_gradient(ours, *args), peers, parts)


def _layer(kernel: Any, batch: int = 128, count: int = 512) -> Case:
    layer = poissonrf.PoissonFeatures(kernel, count, poissonrf.rates_for(kernel.atoms, 4))
    variables = jax.jit(layer.init)(jax.random.key(0), h := normal(batch, 256))

    def call(params: Any, constants: Any, h: Array, penalized: bool = False) -> Any:
        bound = layer.bind({"params": params, "constants": constants})
        return bound(h), bound.penalty(h)[0] if penalized else None

    args = variables["params"], variables["constants"], h
    both = with_gradient(functools.partial(call, penalized=True), *args)
    work = f"`PoissonFeatures` of a `{type(kernel).__name__}` with its penalty"
    parts = {"the layer alone": with_gradient(call, *args)}
    return Case(f"{work}, {_name((batch, kernel.atoms, count))}", both, parts=parts)


def _inputs(
    batch: int, atoms: int, count: int, active: float = 4
) -> tuple[np.ndarray, Array, np.ndarray]:
    rates = np.array(poissonrf.rates_for(atoms, active), np.float32)
    counts = np.random.default_rng(0).poisson(rates, (count, atoms))
    return normal(batch, atoms) / atoms**0.5, poissonrf.center(counts, rates), rates


def _name(size: tuple[int, ...]) -> str:
    return " × ".join(f"{n:,}" for n in size)
