"""The cases of `bhreg`. A size is written (n, m, M)."""

import functools
import importlib.util
import operator
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

import bhreg
from benchmarks.timing import ON_CPU, Case, compiled, normal, with_gradient

CHUNK = 512
NAIVE_LIMIT = 2**26 if ON_CPU else 2**30  # factors held at once
LAYERS = [((16, 8, 2), 128), ((48, 5, 2), 128)] if ON_CPU else [((48, 5, 2), 16_384)]
FULL = [((32, 8, 3), 2048)]
if ON_CPU:
    FULL = [((8, 4, 2), 32), ((64, 8, 2), 256), ((32, 8, 3), 128), ((64, 8, 2), 1024)]
    FULL += [((32, 8, 3), 1024), ((200, 6, 2), 512), ((12, 10, 4), 256)]


def naive(coeffs: Array, h: Array, indices: Array, powers: Array) -> Array:
    return jax.vmap(lambda point: jnp.prod(point[indices] ** powers, 1) @ coeffs)(h)


def gathered(coeffs: Any, h: Any, indices: Any, powers: Any, degree: int, xp: Any = jnp) -> Any:
    """Gathers every term's factors from a table of powers, in JAX or in PyTorch."""
    table = xp.concatenate([h.T**power for power in range(degree + 1)])
    factors = [table[rows] for rows in (powers * h.shape[1] + indices).T]
    return functools.reduce(operator.mul, factors).T @ coeffs


def chunked(coeffs: Array, h: Array, indices: Array, powers: Array, degree: int) -> Array:
    """Gathers from a table of powers, a chunk of terms at a time, recomputed for the gradient."""
    table = jnp.stack([h.T**power for power in range(degree + 1)])

    @jax.checkpoint
    def add(total: Array, chunk: list[Array]) -> tuple[Array, None]:
        factors = (table[p, j] for j, p in zip(chunk[1].T, chunk[2].T, strict=True))
        return total + functools.reduce(jnp.multiply, factors).T @ chunk[0], None

    padded = [
        jnp.pad(x, [(0, -len(x) % CHUNK)] + [(0, 0)] * (x.ndim - 1))
        for x in (coeffs, indices, powers)
    ]
    chunks = [x.reshape(-1, CHUNK, *x.shape[1:]) for x in padded]
    return jax.lax.scan(add, jnp.zeros((len(h), *coeffs.shape[1:])), chunks)[0]


def pseudocode(coeffs: Array, angles: Array, *terms: Array, degree: int, khat: float) -> Array:
    p = 2 * degree / (degree + 1)
    supremum = jnp.abs(naive(coeffs, jnp.exp(1j * angles), *terms)).max(0)
    return jax.nn.softplus((jnp.abs(coeffs) ** p).sum(0) ** (1 / p) / supremum - khat) ** 2


def evaluation() -> Iterator[Case]:
    for size, batch in LAYERS:
        basis = bhreg.full_basis(*size, lower_degrees=True)
        yield _case(f"`Polynomial`, {size} with lower degrees, 10 outputs", basis, batch, 10)
    for size, batch in FULL:
        yield _case(f"`evaluate`, {size}", bhreg.full_basis(*size), batch)
    scattered, batch = bhreg.random_basis(256, 8, 3, 20_000), 128 if ON_CPU else 4096
    yield _case("`evaluate`, 20,000 scattered terms of (256, 8, 3)", scattered, batch)


def penalties() -> Iterator[Case]:
    for size in [(8, 8, 2), (64, 8, 2), (32, 8, 3)] if ON_CPU else [(32, 8, 3)]:
        yield _specified(size)
    for size, batch in LAYERS:
        yield _default(size, batch)
    for size in [(8, 8, 2), (32, 8, 2)] if ON_CPU else []:
        basis, key = bhreg.full_basis(*size), jax.random.key(0)
        for name in ("worst_response", "sup_bounds"):
            ours = compiled(getattr(bhreg, name), normal(len(basis)), key, basis)
            yield Case(f"`{name}`, {size}, value only", ours)


def _case(work: str, basis: bhreg.Basis, batch: int, *outputs: int) -> Case:
    trained = normal(len(basis), *outputs), np.asarray(bhreg.normalize(normal(batch, basis.n)))
    terms, scale = _terms(basis), float(bhreg.output_scale(basis)) if outputs else 1

    def ours(x: Any) -> Any:
        if not outputs:
            return bhreg.evaluate(x[0], x[1], basis)
        return bhreg.Polynomial(basis, outputs[0]).apply({"params": {"coeffs": x[0]}}, x[1])

    def theirs(form: Any, xp: Any, x: Any, *terms: Any) -> Any:
        return scale * form(
            x[0], x[1] / xp.amax(abs(x[1]), 1)[:, None] if outputs else x[1], *terms
        )

    name, form = ("chunked gathers", chunked) if ON_CPU else ("gathers", gathered)
    forms: dict[str, Any] = {name: functools.partial(form, degree=basis.degree)}
    if batch * terms[0].size <= NAIVE_LIMIT:
        forms["`prod(h[idx] ** exp)`"] = naive
    peers = {
        name: with_gradient(functools.partial(theirs, form, jnp), trained, *terms)
        for name, form in forms.items()
    }
    if not ON_CPU and importlib.util.find_spec("torch"):
        pytorch = importlib.import_module("benchmarks.pytorch")
        form = functools.partial(gathered, degree=basis.degree, xp=pytorch.torch)
        f = functools.partial(theirs, form, pytorch.torch)
        peers["gathers in compiled PyTorch"] = pytorch.with_gradient(f, trained, *terms)
    flops = 6 * trained[0].size * batch
    return Case(f"{work}, batch {batch:,}", with_gradient(ours, trained), peers, flops=flops)


def _specified(size: tuple[int, int, int]) -> Case:
    basis, angles = bhreg.full_basis(*size), 10 * normal(64, size[0])
    coeffs = normal(len(basis))
    ours = with_gradient(lambda c, angles: bhreg.probe_penalty(c, angles, basis), coeffs, angles)
    literal = functools.partial(pseudocode, degree=size[1], khat=bhreg.bound(*size[1:]))
    peer = with_gradient(literal, coeffs, angles, *_terms(basis))
    return Case(f"specified penalty, {size}, R = 64", ours, {"the pseudocode under vmap": peer})


def _default(size: tuple[int, int, int], batch: int) -> Case:
    layer = bhreg.Polynomial(bhreg.full_basis(*size, lower_degrees=True), 10)
    trained = {"params": {"coeffs": normal(len(layer.basis), 10)}}, normal(batch, size[0])
    both = with_gradient(lambda x: (layer.apply(*x), layer.apply(*x, method="penalty")[0]), trained)
    alone = {"the layer alone": with_gradient(lambda x: layer.apply(*x), trained)}
    return Case(f"that layer at {size} with the default penalty", both, parts=alone)


def _terms(basis: bhreg.Basis) -> tuple[np.ndarray, np.ndarray]:
    """Each term's variables and their powers."""
    return np.divmod(basis.factors, basis.n)[::-1]
