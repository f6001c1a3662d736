"""Fits sets of a design matrix's columns to a loss, in float64."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bhreg.descent import Values, descend


class SquaredError:
    """The default loss on one split. It needs no JAX, so a target keeps all its digits."""

    def __init__(self, targets: Any, shape: tuple[int, ...]) -> None:
        if np.size(targets) != np.prod(shape):
            raise ValueError(f"the targets must have shape {shape}, got {np.shape(targets)}")
        self.targets = np.asarray(targets, float).reshape(shape[0], -1)

    def __call__(self, values: Values) -> Float[np.ndarray, " examples"]:
        return np.mean((values - self.targets) ** 2, 1)


class Sample(NamedTuple):
    """One split: each column's value on each example, and the loss of each example."""

    design: Float[np.ndarray, "examples columns"]
    losses: Any  # a SquaredError or an Objective


class Fit(NamedTuple):
    """A fit by some columns: its coefficients, 0 for the others, and each example's loss."""

    columns: list[int]
    coeffs: Float[np.ndarray, "columns outputs"]
    train: Float[np.ndarray, " examples"]
    validation: Float[np.ndarray, " held_out"]


class Refitter:
    """Fits any set of columns on `train`.

    For the squared error a fit is exact. Any other loss descends from the fit closest to the values
    `start`, and keeps its last iterate within one standard error of its best on `validation`, which
    stops a separable classifier from diverging.
    """

    def __init__(self, train: Sample, validation: Sample, iterations: int) -> None:
        self.train, self.validation, self.iterations = train, validation, iterations
        self.q, self.triangle = np.linalg.qr(train.design)  # once, so that each set's SVD is small

    def __call__(self, columns: list[int], start: Values) -> Fit:
        samples = train, validation = self.train, self.validation
        design, whitening = self._whiten(columns)
        is_exact = isinstance(train.losses, SquaredError)
        weights = design.T @ (train.losses.targets if is_exact else start) / len(design)
        if not is_exact:
            designs = [design, validation.design[:, columns] @ whitening]
            weights = descend(weights, designs, [train.losses, validation.losses], self.iterations)
        coeffs = np.zeros((train.design.shape[1], start.shape[1]))
        coeffs[columns] = whitening @ weights
        return Fit(columns, coeffs, *(each.losses(each.design @ coeffs) for each in samples))

    def _whiten(self, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Orthogonal columns of mean square 1 with the same span, and the map that gives them.

        Monomials are nearly collinear, which would stall a descent.
        """
        norms = np.linalg.norm(self.triangle[:, columns], axis=0)
        norms[norms == 0] = 1
        u, s, vt = np.linalg.svd(self.triangle[:, columns] / norms, full_matrices=False)
        rank, root = np.sum(s > 1e-13), len(self.q) ** 0.5
        return root * self.q @ u[:, :rank], root * vt[:rank].T / s[:rank] / norms[:, None]
