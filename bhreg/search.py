"""Searches a basis for the terms, and the origin, that explain each output most briefly."""

import math

import numpy as np

from bhreg.basis import Basis
from bhreg.powers import units_of
from bhreg.screening import Screen, Term, as_powers, as_term
from bhreg.selection import AHEAD, Walk, moves, residual, standardize

MOST_TERMS = 100  # or a third of the rows
STRIDE = 4  # additions between screens
ENTANGLED = 10  # the condition number past which the kept terms may hide a true one
CENTRING = 0.01  # the charge for centring a variable: enough to break a tie
PLATEAU = 0.1  # of the rows: a term's charge past a cliff in the error
CLEAR = 4  # charges. A last term that gains this much is not part of a plateau.


class Search:
    """A walk through one output's sets of terms, about one origin. Each term costs `charge`."""

    def __init__(self, screen: Screen, target: np.ndarray, floor: float, charge: float) -> None:
        self.screen, self.target, self.y = screen, target, (target - target.mean())[:, None]
        self.rows, self.walk, self.charge = len(target), Walk(floor), charge
        self.most = min(max(self.rows // 3, 1), MOST_TERMS)

    def criterion(self, error: float, size: int, charge: float = 0) -> float:
        """The extended BIC, with more to pay where the terms use up much of the rows."""
        paid = size * max(charge, self.charge) * self.rows / max(self.rows - size / 2 - 2, 0.5)
        return self.rows * math.log(max(error, self.walk.floor)) + paid

    def best(self, charge: float = 0) -> list[Term]:
        records = self.walk.records.values()
        return min(records, key=lambda each: self.criterion(each[0], len(each[1]), charge))[1]

    def judge(self, terms: list[Term]) -> tuple[float, bool]:
        """A recorded set's criterion, and whether the constant pays for itself in it."""
        full = self.criterion(self.walk.records[len(terms)][0], len(terms) + 1)
        left = residual(self.screen.columns(terms), self.target)
        bare = self.criterion(left @ left, len(terms))
        return min(full, bare), full < bare or not terms

    def score(self) -> float:
        centred = np.count_nonzero(self.screen.origin[self.variables()])
        return self.judge(self.best())[0] + CENTRING * centred

    def variables(self) -> list[int]:
        return sorted({j for term in self.best() for j in as_powers(term, self.screen.basis.n)})

    def has_plateau(self) -> bool:
        """Whether the error falls off a cliff, and then creeps down with no clear last term.

        Noise in the inputs does that: further terms smooth it, and are no part of the law.
        """
        cliff, size = len(self.best(PLATEAU * self.rows)), len(self.best())
        if not 0 < cliff < size:
            return False
        errors = {k: self.criterion(error, 0) for k, (error, _) in self.walk.records.items()}
        fall, last = errors[cliff - 1] - errors[cliff], errors[size - 1] - errors[size]
        return fall > self.rows and last < CLEAR * self.charge

    def run(self, most: int = MOST_TERMS) -> "Search":
        """Walks well past the best size, and then again from the best set while that changes."""
        start, self.most = self.best() if self.walk.records else [], min(self.most, most)
        self._walk_from(start, AHEAD)
        while set(start) != set(self.best()):
            start = self.best()
            self._walk_from(start, STRIDE)
            # Several collinear terms can stand in for a true one, and no single move shows it.
            x = standardize(self.screen.columns(start))
            if start and np.linalg.cond(x) > ENTANGLED:
                order = np.argsort(moves(x, x, self.y)[2])
                for weakest in range(2, len(start) // 2 + 2, 2)[:4]:
                    self._walk_from([start[t] for t in order[weakest:]], 1)
        return self

    def _walk_from(self, start: list[Term], ahead: int) -> None:
        self.walk.active, before = start, None
        while before != set(self.walk.active):
            before, pool = set(self.walk.active), self.screen.pool(self.walk.active, self.y)
            x = standardize(self.screen.columns(pool))
            self.walk.advance(x, self.y, pool, min(len(before) + STRIDE, self.most))
            if len(self.walk.active) >= min(len(self.best()) + ahead, self.most):
                return

    def about(self, screen: Screen) -> "Search":
        """A walk about another origin, among the terms that multiplying out the best set gives."""
        n, terms = screen.basis.n, set(self.best())
        for j in np.flatnonzero(screen.origin != self.screen.origin).tolist():
            for term in list(terms):
                own = as_powers(term, n)
                terms |= {as_term(own | {j: a}, n, len(term)) for a in range(own.get(j, 0))}
        moved, pool = Search(screen, self.target, self.walk.floor, self.charge), screen.sort(terms)
        moved.walk.active = pool if len(pool) == len(self.best()) else []
        moved.walk.advance(standardize(screen.columns(pool)), self.y, pool, self.most)
        return moved


def search(x: np.ndarray, targets: np.ndarray, basis: Basis, floors: np.ndarray) -> list[Search]:
    """A finished search for each output, all about one origin.

    Each output is searched with no input centred, and with all. The better result then tries each
    of its inputs the other way.
    """
    centre, origin = np.array([_round_centre(column) for column in x.T]), np.zeros(basis.n)
    plain, centred = Screen(x, 0 * centre, basis), Screen(x, centre, basis)
    charge, bests = math.log(len(x)) + 2 * math.log(len(basis)), []
    for target, floor in zip(targets.T, floors, strict=True):
        searches = [Search(plain, target, floor, charge).run()]
        if centre.any():  # a formula that is much longer, and still behind, will not catch up
            most = len(searches[0].best()) + AHEAD
            searches.append(Search(centred, target, floor, charge).run(most))
        if any(each.has_plateau() for each in searches):
            for each in searches:
                each.charge = PLATEAU * len(x)
        best = min(searches, key=Search.score)
        for j in 2 * [j for j in best.variables() if centre[j]]:
            other = best.screen.origin.copy()
            other[j] = centre[j] - other[j]
            best = min(best, best.about(Screen(x, other, basis)), key=Search.score)
        moved = [j for j in best.variables() if best.screen.origin[j]]
        origin[moved] = centre[moved]
        bests.append(best)
    final = Screen(x, origin, basis) if origin.any() else plain
    return [best if best.screen is final else best.about(final).run() for best in bests]


def _round_centre(column: np.ndarray) -> float:
    """The roundest number within half a standard deviation of the mean, which may be 0.

    A flag keeps its 0, since it would otherwise gain powers.
    """
    if len(np.unique(column[column != 0])) == 1:
        return 0.0
    unit = float(units_of(column))
    mean, spread = unit * float(np.mean(column / unit)), unit * np.std(column / unit)
    places = -math.floor(math.log10(unit)) - 2
    while abs(round(mean, places) - mean) > spread / 2:
        places += 1
    return round(mean, places) + 0.0
