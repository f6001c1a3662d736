"""Arranges a list of monomials into dense blocks, so that a matrix product sums them.

A factor hⱼᵃ is named by its row, a·n + j, in a table of powers; row 0 holds the constant 1.
Each term is its leading factor, the one of highest power, times the rest. The terms that lead with
the same power form a block: a matrix of coefficients with a row for each leading factor and a
column for each distinct rest. A full basis fills most of every block.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

# A cell of a matrix product costs about this many times less than a gathered monomial.
CELLS_PER_TERM = 16


class Block(NamedTuple):
    """The table rows that label one matrix of coefficients."""

    leads: Int[np.ndarray, " rows"]
    rests: Int[np.ndarray, "columns factors"]

    @property
    def size(self) -> int:
        return len(self.leads) * len(self.rests)


def arrange(
    factors: Int[np.ndarray, "terms support"], n: int
) -> tuple[tuple[Block, ...], Int[np.ndarray, " terms"]]:
    """Returns the blocks, and each term's cell in their flattened concatenation.

    `factors` holds each term's table rows, largest first. Terms too scattered to fill a block
    share a last one, whose only leading factor is the constant.
    """
    blocks: list[Block] = []
    cells = np.full(len(factors), -1)
    filled = 0
    lead_powers = factors[:, 0] // n
    for power in np.unique(lead_powers):
        terms = np.flatnonzero(lead_powers == power)
        leads, rows = np.unique(factors[terms, 0], return_inverse=True)
        rests, columns = unique_rows(factors[terms, 1:])
        block = Block(leads, rests)
        if block.size <= CELLS_PER_TERM * len(terms):
            cells[terms] = filled + rows * len(rests) + columns
            filled += block.size
            blocks.append(block)
    scattered = np.flatnonzero(cells < 0)
    if len(scattered):
        cells[scattered] = filled + np.arange(len(scattered))
        blocks.append(Block(np.zeros(1, factors.dtype), factors[scattered]))
    return tuple(blocks), cells.astype(np.int32)


def unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(rows, axis=0, return_inverse=True)`, by integer sorts, which are far faster."""
    first, ids = np.zeros(1, int), np.zeros(len(rows), np.int64)
    for column in rows.T:
        codes = ids * (int(column.max()) + 1) + column
        _, first, ids = np.unique(codes, return_index=True, return_inverse=True)
    return rows[first], ids
