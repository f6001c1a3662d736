"""Keeps a polynomial's largest terms and refits them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from bhreg.basis import Basis
from bhreg.polynomial import as_coeffs, monomials

Split = tuple[Float[ArrayLike, "examples n"], Any]  # points h, and their targets
Loss = Callable[[Array, Any], Array]
SQUARED_ERROR = Partial(optax.squared_error)


class Pruned(NamedTuple):
    """A smaller polynomial.

    Attributes:
        coeffs: the refitted coefficients.
        basis: the terms kept, in the order of their size before the refit.
        terms: their positions in the old basis.
        validation_losses: the loss for each number of terms tried.
    """

    coeffs: Float[Array, "kept *outputs"]
    basis: Basis
    terms: Int[np.ndarray, " kept"]
    validation_losses: dict[int, float]


def prune(
    coeffs: Float[ArrayLike, "terms *outputs"],
    basis: Basis,
    train: Split,
    validation: Split,
    *,
    max_terms: int = 128,
    loss: Loss = SQUARED_ERROR,
    iterations: int = 50,
) -> Pruned:
    """Refits the k largest terms on `train`, for many k, and chooses k on `validation`.

    It takes the smallest k within one standard error of the best. A refit runs L-BFGS from the
    given coefficients and keeps its last iterate within one standard error of its best, which stops
    a separable classifier from diverging. The result's shape depends on the data, so this function
    does not work under `jit`.

    Args:
        coeffs: c. With several outputs, a term's size is the norm of its row.
        basis: the monomials.
        train: points, not normalised here, and their targets.
        validation: the same, held out.
        max_terms: the largest k. Every k up to 16 is tried, then steps of a fifth.
        loss: maps the polynomial's values and the targets to losses, which are averaged.
            A `jax.tree_util.Partial` is compiled once, and any other function on every call.
        iterations: of L-BFGS. The squared error needs only a few.
    """
    coeffs = as_coeffs(coeffs, basis)
    if max_terms < 1:
        raise ValueError(f"max_terms must be at least 1, got {max_terms}")
    for name, (h, _) in {"train": train, "validation": validation}.items():
        if np.ndim(h) != 2 or np.shape(h)[1] != basis.n or not np.size(h):
            raise ValueError(
                f"{name} needs points of shape [examples, {basis.n}], got {np.shape(h)}"
            )
    sizes = np.linalg.norm(np.asarray(coeffs, np.float64).reshape(len(basis), -1), axis=1)
    terms = np.argsort(-sizes, kind="stable")[:max_terms]
    # Without its blocks, whose shapes would compile `monomials` anew for each set of terms.
    largest = dataclasses.replace(basis.subset(terms), stacks=(), scattered=np.zeros(0, int))
    triangle, designs = _whiten([monomials(h, largest) for h, _ in (train, validation)])
    splits = (designs[0], train[1]), (designs[1], validation[1])

    # Wrapped anew, because a function's last compilation may hold stale values of its globals.
    loss = loss if isinstance(loss, Partial) else Partial(functools.partial(loss))
    tried, kept = _sizes_to_try(len(terms)), np.asarray(coeffs)[terms]
    refits = [_refit(loss, iterations, triangle[:, :k] @ kept[:k], k, *splits) for k in tried]
    fits, losses = map(np.stack, zip(*refits, strict=True))
    choice = int(_near_best(losses).argmax())
    k = tried[choice]
    fitted = jnp.asarray(
        scipy.linalg.solve_triangular(triangle[:k, :k], fits[choice][:k]), coeffs.dtype
    )
    means = dict(zip(tried, np.mean(losses, 1).tolist(), strict=True))
    return Pruned(fitted, basis.subset(terms[:k]), terms[:k], means)


def _whiten(designs: list[Array]) -> tuple[np.ndarray, list[Array]]:
    """A triangular change of basis that makes the first design's columns orthonormal.

    Monomials are nearly collinear, which would stall a refit. The first k columns keep their span,
    so every k shares these designs and one compilation.
    """
    wide = [np.asarray(design, np.float64) for design in designs]
    gram = wide[0].T @ wide[0] / len(wide[0])
    triangle = scipy.linalg.cholesky(gram + np.diag(1e-10 * gram.diagonal() + 1e-20))
    return triangle, [
        jnp.asarray(scipy.linalg.solve_triangular(triangle, d.T, trans="T").T) for d in wide
    ]


@jax.jit
def _near_best(losses: Float[Array, "candidates examples"]) -> Bool[Array, " candidates"]:
    """Which candidates are within one standard error of the best, paired example by example."""
    gaps = losses - losses[jnp.nanargmin(losses.mean(1))][None]
    return gaps.mean(1) <= gaps.std(1) / losses.shape[1] ** 0.5


def _sizes_to_try(most: int) -> list[int]:
    sizes = [1]
    while (k := sizes[-1]) < most:
        sizes.append(min(k + 1 if k < 16 else k + k // 5, most))
    return sizes


@functools.partial(jax.jit, static_argnames="iterations")
def _refit(
    loss: Loss, iterations: int, start: Array, k: Array, train: Split, validation: Split
) -> tuple[Array, Array]:
    def losses(split: Split, weights: Array) -> Float[Array, " examples"]:
        design = jnp.where(jnp.arange(len(weights))[None] < k, split[0], 0)
        values = loss(jnp.matmul(design, weights, precision="highest"), split[1])
        return values.reshape(len(design), -1).mean(1)

    def objective(weights: Array) -> Array:
        return losses(train, weights).mean()

    def iterate(carry: tuple[Array, Any], _: None) -> tuple[tuple[Array, Any], tuple[Array, Array]]:
        weights, state = carry
        value, grad = optax.value_and_grad_from_state(objective)(weights, state=state)
        step, state = solver.update(
            grad, state, weights, value=value, grad=grad, value_fn=objective
        )
        return (weights + step, state), (weights, losses(validation, weights))

    solver = optax.lbfgs()
    _, (path, held_out) = jax.lax.scan(iterate, (start, solver.init(start)), length=iterations)
    last = iterations - 1 - _near_best(held_out)[::-1].argmax()
    return path[last], held_out[last]
