"""Chooses the columns of a least-squares fit, by additions, drops and swaps, in NumPy float64."""

import numpy as np
from jaxtyping import Float

COLLINEAR = 1e-10  # a column with less of its square outside the others' span adds nothing
TIE = 1e-9  # relative. A closer choice goes to the earlier column, and not to rounding.
AHEAD = 10  # sizes past the largest wanted: a wrong column often leaves only once the rest are in


def best_subsets(
    x: Float[np.ndarray, "rows columns"],
    y: Float[np.ndarray, "rows outputs"],
    most: int,
    *,
    intercept: bool,
    exact: float,
) -> list[list[int]]:
    """The best set of columns found for each size, from 0 up to `most`.

    It drops a column if that beats the smaller size's record, or else makes the best swap, or else
    adds the best column. The sets do not depend on the units of a column or of y.

    Args:
        x: the candidate columns.
        y: the targets. The outputs share their columns, and their squared errors add up.
        most: the largest size.
        intercept: every fit also has a constant, which is not counted.
        exact: no column is added once less than this share of the sum of squares is left.
    """
    x, y = _standardize(x, intercept), y - intercept * y.mean(0)
    # The triangle has the same inner products, so a move's cost does not grow with the rows.
    x, y = np.hsplit(np.linalg.qr(np.hstack([x, y]), mode="r"), [x.shape[1]])
    floor = exact * np.sum(y**2)

    records: dict[int, tuple[float, list[int]]] = {}
    active: list[int] = []
    seen: set[frozenset[int]] = set()
    while True:
        error, gains, costs, swaps = _moves(x, y, active)
        size, margin = len(active), TIE * error + floor
        seen.add(frozenset(active))
        if size not in records or error < records[size][0] - margin:
            records[size] = error, active

        moves = []
        if size and error + costs.min() < records[size - 1][0] - margin:
            moves.append(_without(active, _best(-costs)))
        if size and swaps.max() > margin:
            leaving, joining = divmod(_best(swaps), len(gains))
            moves.append([*_without(active, leaving), joining])
        if unseen := [move for move in moves if frozenset(move) not in seen]:
            active = unseen[0]
        elif size < most + AHEAD and error > floor and gains.max(initial=0) > 0:
            active = [*active, _best(gains)]
        else:
            return [records[size][1] for size in sorted(records)[: most + 1]]


def _standardize(x: np.ndarray, intercept: bool) -> np.ndarray:
    """Columns of norm 1. One that varies only by rounding becomes 0."""
    centred = x - intercept * x.mean(0)
    norms = np.linalg.norm(centred, axis=0)
    return centred / np.where(norms > 1e-12 * np.linalg.norm(x, axis=0), norms, np.inf)


def _moves(
    x: np.ndarray, y: np.ndarray, active: list[int]
) -> tuple[float, np.ndarray, np.ndarray, Float[np.ndarray, "active columns"]]:
    """The squared error, and what each addition gains, each drop costs and each swap gains.

    For the residual r, a column x has c = xᵀr and a square d outside the active span, and gains
    c²/d. Dropping a column frees the direction u that only it spans. With b = uᵀy and v = uᵀx, that
    costs b², and x then gains (c + bv)²/(d + v²).
    """
    q, triangle = np.linalg.qr(x[:, active])
    qx, qy = q.T @ x, q.T @ y
    rest, residual = x - q @ qx, y - q @ qy
    c, d = rest.T @ residual, np.sum(rest**2, 0)
    u = np.linalg.inv(triangle)
    u /= np.linalg.norm(u, axis=1, keepdims=True)
    b, v = u @ qy, u @ qx
    squares, costs = np.sum(c**2, 1), np.sum(b**2, 1)
    regained = _gain(squares + 2 * v * (b @ c.T) + v**2 * costs[:, None], d + v**2)
    regained[:, active] = 0
    return np.sum(residual**2), _gain(squares, d), costs, regained - costs[:, None]


def _gain(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > COLLINEAR, denominator, np.inf)


def _best(scores: np.ndarray) -> int:
    """The flat position of the first score that ties with the highest."""
    return int(np.argmax(scores >= scores.max() - TIE * abs(scores.max())))


def _without(active: list[int], position: int) -> list[int]:
    return active[:position] + active[position + 1 :]
