"""Arranges a list of monomials into dense blocks, so that matrix products sum them.

A factor hⱼᵃ is named by its row, a·n + j, in a table of powers; row 0 holds the constant 1.
A term's pattern is its powers, highest first: the lead, and then the tail. The terms with one tail
form a block: an array of coefficients with an axis for the lead's power and one for each factor's
variable. A full basis fills much of every block.
"""

import collections
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

CELLS_PER_TERM = 32  # at most. A cell costs about 70 times less time than a gathered monomial.
APART = 6  # blocks of one shape. Alone they run faster, and in a stack they compile faster.


class Stack(NamedTuple):
    """Blocks of one shape: the powers of each one's leads, and those of its tail."""

    leads: tuple[tuple[int, ...], ...]
    tails: tuple[tuple[int, ...], ...]

    @property
    def in_front(self) -> int:
        """How many of the tail's factors join the leads, to make the first half of a term."""
        return max(len(self.tails[0]) - 1, 0) // 2

    def halves(self, n: int) -> tuple[int, int, int]:
        blocks, leads, tails = self.shape(n)
        return blocks, leads * n**self.in_front, tails // n**self.in_front

    def shape(self, n: int) -> tuple[int, int, int]:
        """The number of blocks, and each one's cells along its leads and along its tail."""
        return len(self.leads), len(self.leads[0]) * n, n ** len(self.tails[0])


def arrange(
    factors: Int[np.ndarray, "terms support"], n: int
) -> tuple[tuple[Stack, ...], Int[np.ndarray, "scattered support"], Int[np.ndarray, " terms"]]:
    """Returns the stacks, the terms too scattered to fill a block, and each term's cell.

    `factors` holds each term's table rows, largest first. The cells run through the stacks, and
    then through the scattered terms.
    """
    powers, variables = np.divmod(factors, n)
    rows, pattern_of = unique_rows(powers)
    patterns = [(row[0], tuple(filter(None, row[1:]))) for row in rows.tolist()]
    leads = collections.defaultdict(list)
    for (lead, tail), terms in zip(patterns, np.bincount(pattern_of).tolist(), strict=True):
        # The constant and the pure powers are few, so they join a block however sparse it is.
        if n ** (1 + len(tail)) <= CELLS_PER_TERM * (terms if tail else len(factors)):
            leads[tail].append(lead)

    stacks, starts, filled = _stack(leads), {}, 0
    for stack in stacks:
        for block_leads, tail in zip(*stack, strict=True):
            for lead in block_leads:
                starts[lead, tail], filled = filled, filled + n ** (1 + len(tail))
    cells = np.array([starts.get(pattern, -1) for pattern in patterns])[pattern_of]
    is_scattered, offsets = cells < 0, variables[:, 0].astype(np.int64)
    for power, variable in zip(powers.T[1:], variables.T[1:], strict=True):
        offsets = np.where((power > 0) & ~is_scattered, offsets * n + variable, offsets)
    cells = np.where(is_scattered, filled + is_scattered.cumsum() - 1, cells + offsets)
    return stacks, factors[is_scattered], cells.astype(np.int32)


def _stack(leads: dict[tuple[int, ...], list[int]]) -> tuple[Stack, ...]:
    shapes = collections.defaultdict(list)
    for tail, powers in leads.items():
        shapes[len(powers), len(tail)].append((tuple(powers), tail))
    groups = []
    for blocks in shapes.values():
        is_apart = len(blocks) <= APART and len(leads) <= 2 * APART
        groups += [[block] for block in blocks] if is_apart else [blocks]
    return tuple(Stack(*zip(*group, strict=True)) for group in groups)


def unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(rows, axis=0, return_inverse=True)`, by integer sorts, which are far faster."""
    first, ids = np.zeros(1, int), np.zeros(len(rows), np.int64)
    for column in rows.T:
        codes = ids * (int(column.max()) + 1) + column
        _, first, ids = np.unique(codes, return_index=True, return_inverse=True)
    return rows[first], ids
