"""A client's rows by person: how they count toward the small-cell rule, and the decoys that hide them."""

from __future__ import annotations

import numpy as np

PERSON = 16  # the shares of one person's rows add up to this


class People:
    """Who each row belongs to. With `people` None, each row is another person.

    Attributes:
        count: The number of people.
        of_row: Each row's person, from 0.
        shares: Each row's whole-numbered share of its person. A sum of shares never overstates the people behind it,
            and unlike a count of people it can be added up over cells.
    """

    def __init__(self, people: np.ndarray | None, rows: int) -> None:
        self.of_row = np.arange(rows) if people is None else np.unique(people, return_inverse=True)[1]
        sizes = np.bincount(self.of_row)
        self.count = len(sizes)
        if self.count == rows:
            self.of_row = np.arange(rows)
        place = np.empty(rows, np.int64)
        place[np.argsort(self.of_row, kind="stable")] = np.arange(rows) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        self.shares = (place + 1) * PERSON // sizes[self.of_row] - place * PERSON // sizes[self.of_row]

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Returns the sums of `values` [rows, k] for each person."""
        if self.count == len(values):
            return values
        return np.column_stack([np.bincount(self.of_row, column) for column in values.T])


def decoy_sums(
    by_person: np.ndarray, cells: int, rate: float, random: np.random.Generator, one_sided: bool = False
) -> np.ndarray:
    """Returns noise [cells, k] that cannot be told from people: in each cell, random multiples of random people.

    Args:
        by_person: Each person's figures, [people, k].
        cells: The number of sums to hide.
        rate: The mean number of decoys in a cell.
        random: The source of chance, which the server must not know.
        one_sided: Whether all multiples are negative, so that a count is never overstated.
    """
    count = random.poisson(rate * cells)
    cell = random.integers(max(cells, 1), size=count)
    multiples = random.standard_normal(count)
    decoys = by_person[random.integers(len(by_person), size=count)].T * (-abs(multiples) if one_sided else multiples)
    return np.rint(np.column_stack([np.bincount(cell, figure, cells) for figure in decoys])).astype(np.int64)
