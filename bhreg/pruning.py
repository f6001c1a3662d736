"""Cuts a trained polynomial down to the few terms that its data needs, and refits them."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, Int

from bhreg.basis import Basis
from bhreg.polynomial import Coeffs, check_coeffs, evaluate, is_extreme
from bhreg.powers import design, finite, moments, units_of
from bhreg.refit import SQUARED_ERROR, Fit, Loss, Refitter, Sample, near_best
from bhreg.selection import best_subsets

Split = tuple[Float[ArrayLike, "examples n"], Any]  # points h, and their targets
LEAST_POOL = 64  # candidates; twice `max_terms` if that is more
MARGIN = 1.25  # standard errors on train. Noise alone passes it about once in a hundred.
CHANCE = 12  # examples' worth of loss: the most that a needless term is taken to save on train
ROUNDING = 1e-13  # of the target's variance: what float32 cannot resolve is not worth a term


class Pruned(NamedTuple):
    """A smaller polynomial.

    Attributes:
        coeffs: the refitted coefficients. They are NumPy float64 if too extreme for float32.
        basis: the terms kept, largest contribution first.
        terms: their positions in the old basis.
        validation_losses: the loss for each number of terms tried. For the number kept, it is the
            loss of this polynomial as `evaluate` computes it.
    """

    coeffs: Float[Array | np.ndarray, "kept *outputs"]
    basis: Basis
    terms: Int[np.ndarray, " kept"]
    validation_losses: dict[int, float]


def prune(
    coeffs: Coeffs,
    basis: Basis,
    train: Split,
    validation: Split,
    *,
    max_terms: int = 128,
    loss: Loss = SQUARED_ERROR,
    iterations: int = 50,
) -> Pruned:
    """Refits a set of terms of each size on `train`, and chooses the size on `validation`.

    The candidates are the constant, and the max(2·`max_terms`, 64) terms of largest contribution,
    which is |c| times the term's spread. A search among them proposes each set. The smallest set
    within one standard error of the best wins, less any terms that neither split clearly needs.
    The result's shape depends on the data, so this function does not work under `jit`.

    Args:
        coeffs: c. With several outputs, |c| is the norm of a term's row.
        basis: the monomials.
        train: points, not normalised here, and their targets.
        validation: the same, held out.
        max_terms: the most to keep, the constant included. Every size up to 16 is tried, then steps
            of a fifth.
        loss: maps the polynomial's values and the targets to each example's loss or losses.
            A `jax.tree_util.Partial` is compiled once, and any other function on every call.
        iterations: of L-BFGS in each refit. The default loss needs none.
    """
    if max_terms < 1:
        raise ValueError(f"max_terms must be at least 1, got {max_terms}")
    check_coeffs(coeffs, basis)
    dtype, outputs = jnp.result_type(np.asarray(coeffs), jnp.float32), np.shape(coeffs)[1:]
    trained = finite("coeffs", coeffs).reshape(len(basis), -1)
    # Wrapped anew, because a function's last compilation may hold stale values of its globals.
    loss = loss if isinstance(loss, Partial) else Partial(functools.partial(loss))
    splits = {"train": train, "validation": validation}
    samples = [_sample(*each, basis, loss, outputs, dtype) for each in splits.items()]

    # From here on each variable is in units of its largest value, so that no power overflows.
    units, constant = units_of(samples[0].design), np.flatnonzero(basis.degrees() == 0)
    means, squares = moments(samples[0].design / units, basis)
    spreads = np.sqrt(np.maximum(squares - means**2 * len(constant), 0))  # a constant fits means
    term_units = design(units[None], basis)[0]
    trained = trained * term_units[:, None]
    ranked = np.argsort(-spreads * np.linalg.norm(trained, axis=1), kind="stable")
    ranked = ranked[~np.isin(ranked, constant)][: max(2 * max_terms, LEAST_POOL)]
    pool = np.concatenate([np.sort(ranked), constant])  # so that ties go to the earlier term
    ranking = np.searchsorted(np.sort(ranked), ranked).tolist()

    candidates = basis.subset(pool)
    fitted, judged = (s._replace(design=design(s.design / units, candidates)) for s in samples)
    fit, losses = _select(Refitter(fitted, judged, iterations), trained[pool], ranking, max_terms)

    contributions = fitted.design.std(0) * np.linalg.norm(fit.coeffs, axis=1)
    kept = sorted(fit.columns, key=lambda column: -contributions[column])
    terms, small = pool[kept], basis.subset(pool[kept]).without_blocks()
    result = (fit.coeffs[kept] / term_units[terms, None]).reshape(len(terms), *outputs)
    result = result if is_extreme(result) else jnp.asarray(result, dtype)
    values = np.asarray(evaluate(result, validation[0], small), float)
    losses[len(terms)] = float(judged.losses_of(values.reshape(len(values), -1)).mean())
    return Pruned(result, small, terms, dict(sorted(losses.items())))


@np.errstate(invalid="ignore", over="ignore")  # a fit whose loss is not finite is passed over
def _select(
    fit: Refitter, trained: np.ndarray, ranking: list[int], most: int
) -> tuple[Fit, dict[int, float]]:
    """The fit to keep, and each size's loss. The constant is the last column, and has no rank."""
    x, everything = fit.train.design, list(range(len(trained)))
    others, constant = everything[: len(ranking)], everything[len(ranking) :]
    # Whatever the loss, the search is for the sets that come closest to its fit by every column.
    whole = fit(everything, x @ trained)
    values = x @ whole.coeffs
    found = best_subsets(x[:, others], values, most, intercept=bool(constant), exact=ROUNDING)
    blank = fit(constant, values)
    slack = ROUNDING * np.nan_to_num(abs(np.mean(blank.train - whole.train)), posinf=0)
    if fit.train.loss is SQUARED_ERROR:  # a constant target has only its own rounding
        slack += (1e-14 * np.abs(values).max()) ** 2

    fits = [blank] if constant else []
    for size in _sizes_to_try(len(found) - 1):
        searched = fit(found[size] + constant, values)
        is_new = set(found[size]) != set(ranking[:size])
        largest = fit(ranking[:size] + constant, values) if is_new else searched
        # The search also fits noise, so it overrules the training only where it is clearly better.
        fits.append(largest if _will_do(largest, searched, slack) else searched)
    fits = fits or [fit(ranking[:1], values)]

    allowed, choice = [each for each in fits if len(each.columns) <= most], _choose(fits, slack)
    kept = choice if len(choice.columns) <= most else _choose(allowed, slack)
    if constant and choice is not blank:
        bare = fit(choice.columns[:-1], values)
        is_close = 0 in near_best([bare.validation, kept.validation], slack=slack)
        kept = bare if is_close or _will_do(bare, kept, slack) else kept
    if not np.isfinite(kept.validation).all():
        raise ValueError(
            "the loss on validation is NaN or infinite for every set of terms. If it overflows, "
            "scale the targets"
        )
    return kept, {len(each.columns): float(each.validation.mean()) for each in allowed}


def _choose(fits: list[Fit], slack: float) -> Fit:
    """The smallest fit within one standard error of the best on `validation`.

    Noise alone takes a term past that test about one time in six. So the choice moves down, within
    two standard errors, for as long as `train` does not miss the terms either.
    """
    losses = [each.validation for each in fits]
    least = near_best(losses, 1, slack)[0]
    while least and _will_do(fits[least - 1], fits[least], slack):
        least -= 1
    return fits[min(size for size in near_best(losses, 2, slack) if size >= least)]


def _will_do(fit: Fit, rival: Fit, slack: float) -> bool:
    """Whether `fit` is not clearly worse on `train`.

    With heavy tails a few examples hold any gap, however large, so it is near one standard error.
    The gap must therefore also be one that noise of the rival's size could make.
    """
    gap, noise = np.sum(fit.train - rival.train - slack), np.abs(rival.train).mean()
    return 0 in near_best([fit.train, rival.train], MARGIN, slack) and not gap > CHANCE * noise


def _sizes_to_try(most: int) -> list[int]:
    sizes = [0]
    while (k := sizes[-1]) < most:
        # With the constant in, `most` others are one too many, so the size before is tried too.
        sizes.append(k + 1 if k < 16 or k == most - 1 else min(k + k // 5, most - 1))
    return sizes[1:]


def _sample(name: str, split: Split, basis: Basis, loss: Any, outputs: tuple, dtype: Any) -> Sample:
    """A checked split, whose columns are still the points'."""
    h = finite(f"the points of {name}", split[0])
    if h.ndim != 2 or h.shape[1] != basis.n or not h.size:
        raise ValueError(f"{name} needs points of shape [examples, {basis.n}], got {h.shape}")
    leaves = [finite(f"the targets of {name}", leaf) for leaf in jax.tree.leaves(split[1])]
    if (lengths := [len(leaf) for leaf in leaves if leaf.ndim]) and len(h) not in lengths:
        raise ValueError(f"{name} has {len(h)} points, but {lengths[0]} targets")
    like = jax.ShapeDtypeStruct((len(h), *outputs), dtype)
    if loss is not SQUARED_ERROR:
        return Sample(h, loss, jax.tree.map(jnp.asarray, split[1]), like)
    if np.size(split[1]) != like.size:
        raise ValueError(f"the targets must have shape {like.shape}, got {np.shape(split[1])}")
    return Sample(h, loss, np.asarray(split[1], float).reshape(len(h), -1), like)
