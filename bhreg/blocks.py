"""Arranges a list of monomials into dense blocks, so that matrix products sum them.

A factor hⱼᵃ is named by its row, a·n + j, in a table of powers; row 0 holds the constant 1.
A term's pattern is its powers: the lead, and then the tail. The terms with one tail form a block:
an array of coefficients with an axis for the lead's power and one for each factor's variable.

Two equal powers would fill only half of their two axes. So in a term of three variables or more
they lead together, along one axis that lists the pairs of variables.
"""

import collections
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

CELLS_PER_TERM = 24  # at most. A gathered monomial takes a CPU as long as about 10 cells.


class Stack(NamedTuple):
    """Blocks of one shape: each one's leads and tail, and how many variables a lead has."""

    leads: tuple[tuple[int, ...], ...]
    tails: tuple[tuple[int, ...], ...]
    leading: int

    @property
    def in_front(self) -> int:
        """How many of the tail's factors join the leads, to make the first half of a term."""
        return max(len(self.tails[0]) - self.leading, 0) // 2

    def shape(self, n: int) -> tuple[int, int, int]:
        """The number of blocks, and each one's cells along its first half and its second."""
        front = len(self.leads[0]) * math.comb(n, self.leading) * n**self.in_front
        return len(self.leads), front, n ** (len(self.tails[0]) - self.in_front)


def arrange(
    factors: Int[np.ndarray, "terms support"], n: int
) -> tuple[tuple[Stack, ...], Int[np.ndarray, "scattered support"], Int[np.ndarray, " terms"]]:
    """Returns the stacks, the terms too scattered to fill a block, and each term's cell.

    `factors` holds each term's table rows, largest first. The cells run through the stacks, and
    then through the scattered terms.
    """
    rows, pattern_of = unique_rows(factors // n)
    members = np.split(np.argsort(pattern_of, kind="stable"), np.bincount(pattern_of).cumsum()[:-1])
    blocks: dict[tuple, dict] = collections.defaultdict(dict)
    for row, terms in zip(rows.tolist(), members, strict=True):
        size = max(len(row) - row.count(0), 1)
        lead = next(([k, k + 1] for k in range(size - 1) if size > 2 and row[k] == row[k + 1]), [0])
        others = [k for k in range(size) if k not in lead]
        axes = math.comb(n, len(lead)), *[n] * len(others)
        # The constant and the pure powers are few, so they join a block however sparse it is.
        if math.prod(axes) <= CELLS_PER_TERM * len(terms if others else factors):
            variables = factors[terms].T.astype(int) % n
            high, low = variables[lead[0]], variables[lead[-1]]
            first = low + (len(lead) == 2) * high * (high - 1) // 2
            offsets = np.ravel_multi_index((first, *variables[others]), axes)
            block = blocks[tuple(row[k] for k in others), len(lead)]
            block[row[lead[0]]] = terms, offsets, math.prod(axes)

    # A stack is one batched product, which compiles once and spreads over the cores.
    shapes: dict[tuple, dict] = collections.defaultdict(dict)
    for (tail, leading), block in blocks.items():
        shapes[leading, len(block), len(tail)][tail] = block
    stacks, cells, filled = [], np.full(len(factors), -1, np.int32), 0
    for (leading, *_), same in shapes.items():
        stacks.append(Stack(tuple(map(tuple, same.values())), tuple(same), leading))
        for terms, offsets, size in [lead for block in same.values() for lead in block.values()]:
            cells[terms], filled = filled + offsets, filled + size
    scattered = np.flatnonzero(cells < 0)
    cells[scattered] = filled + np.arange(len(scattered))
    return tuple(stacks), factors[scattered], cells


def unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(rows, axis=0, return_inverse=True)`, by integer sorts, which are far faster."""
    first, ids = np.zeros(1, int), np.zeros(len(rows), np.int64)
    for column in rows.T:
        codes = ids * (int(column.max()) + 1) + column
        _, first, ids = np.unique(codes, return_index=True, return_inverse=True)
    return rows[first], ids
