"""Chooses the columns of a least-squares fit, by additions, drops and swaps, in NumPy float64."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

COLLINEAR = 1e-10  # a column with less of its square outside the others' span adds nothing
TIE = 1e-9  # relative. A closer choice goes to the earlier column, and not to rounding.
AHEAD = 10  # sizes past the largest wanted: a wrong column often leaves only once the rest are in


class Walk:
    """A walk through sets of labelled columns. The columns on offer may change as it goes.

    Attributes:
        floor: a squared error that counts as none.
        active: the labels of the present set.
        records: for each size, the least squared error seen, and its set.
    """

    def __init__(self, floor: float) -> None:
        self.floor, self.active = floor, list[Any]()
        self.records: dict[int, tuple[float, list[Any]]] = {}
        self.seen: set[frozenset[Any]] = set()

    def advance(self, x: np.ndarray, y: np.ndarray, labels: Sequence[Any], most: int) -> None:
        """Moves among the columns of `x`, of norm 1, until no move is left within `most` of them.

        It drops a column if that beats the smaller size's record, or else makes the best swap, or
        else adds the best column. The outputs in `y` share their columns, and their errors add up.
        """
        active = [labels.index(label) for label in self.active]
        if x.shape[1] < min(len(x) / 2, 32 * (most - len(active))):  # pays for itself in the moves
            # The same inner products in fewer rows.
            x, y = np.hsplit(np.linalg.qr(np.hstack([x, y]), mode="r"), [x.shape[1]])
        while True:
            error, gains, costs, swaps = moves(x[:, active], x, y)
            size, margin = len(active), TIE * error + self.floor
            self.active, swaps[:, active] = [labels[column] for column in active], 0
            self.seen.add(frozenset(self.active))
            if size not in self.records or error < self.records[size][0] - margin:
                self.records[size] = error, self.active

            steps = []
            record = self.records.get(size - 1, [math.inf])[0]
            if size and error + costs.min() < record - margin:
                steps.append(np.delete(active, _best(-costs)).tolist())
            if size and swaps.max() > margin:
                leaving, joining = divmod(_best(swaps), len(gains))
                steps.append([*np.delete(active, leaving).tolist(), joining])
            if unseen := [s for s in steps if frozenset(labels[c] for c in s) not in self.seen]:
                active = unseen[0]
            elif size < most and error > self.floor and gains.max(initial=0) > 0:
                active = [*active, _best(gains)]
            else:
                return


def best_subsets(
    x: np.ndarray, y: np.ndarray, most: int, *, intercept: bool, exact: float
) -> list[list[int]]:
    """The best set of columns found for each size, from 0 up to `most`, whatever their units.

    With `intercept`, every fit also has a constant, which is not counted. No column is added once
    less than the share `exact` of the sum of squares is left.
    """
    x, y = standardize(x, intercept), y - intercept * y.mean(0)
    walk = Walk(exact * np.sum(y**2))
    walk.advance(x, y, range(x.shape[1]), most + AHEAD)
    return [walk.records[size][1] for size in sorted(walk.records)[: most + 1]]


def residual(x: Float[np.ndarray, "rows columns"], y: np.ndarray) -> np.ndarray:
    q = np.linalg.qr(x).Q
    return y - q @ (q.T @ y)


def standardize(x: Float[np.ndarray, "rows columns"], intercept: bool = True) -> np.ndarray:
    """Columns of norm 1, centred if there is an intercept. One that only rounding varies is 0."""
    means = intercept * x.mean(0)
    x = x - means
    norms = np.sqrt(np.einsum("rc,rc->c", x, x))
    x *= 1 / np.where(norms > 1e-12 * len(x) ** 0.5 * np.abs(means), norms, np.inf)
    return x


def moves(
    active: Float[np.ndarray, "rows active"], x: Float[np.ndarray, "rows columns"], y: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, Float[np.ndarray, "active columns"]]:
    """The squared error, and what each addition gains, each drop costs and each swap gains.

    For the residual r, a column x has c = xᵀr and a square d outside the active span, and gains
    c²/d. Dropping a column frees the direction u that only it spans. With b = uᵀy and v = uᵀx, that
    costs b², and x then gains (c + bv)²/(d + v²).
    """
    q, triangle = np.linalg.qr(active)
    qy = q.T @ y
    left = y - q @ qy
    qx, c = np.vsplit(np.hstack([q, left]).T @ x, [len(qy)])
    d = 1 - np.sum(qx**2, 0)
    u = np.linalg.inv(triangle)
    u /= np.linalg.norm(u, axis=1, keepdims=True)
    b, v = u @ qy, u @ qx
    squares, costs = np.sum(c**2, 0), np.sum(b**2, 1)
    regained = _gain(squares + v * (2 * b @ c + v * costs[:, None]), d + v**2)
    return np.sum(left**2), _gain(squares, d), costs, regained - costs[:, None]


def _gain(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > COLLINEAR, denominator, np.inf)


def _best(scores: np.ndarray) -> int:
    """The flat position of the first score that ties with the highest."""
    return int(np.argmax(scores >= scores.max() - TIE * abs(scores.max())))
