"""The small-cell rule for a table of counts."""

from __future__ import annotations

import numpy as np

from tailorfed.data.federation import Federation, Rows
from tailorfed.evaluate.people import people_in_groups, person_numbers


def people_of(federation: Federation, rows: Rows) -> np.ndarray:
    """Returns each row's person, from 0."""
    return rows.owners if federation.split.clients_are_people else person_numbers(rows)


def without_strays(
    cells: np.ndarray, stray: np.ndarray, people: np.ndarray, fewest: int, groups: np.ndarray, count: int
) -> np.ndarray:
    """Counts a few people in a `stray` cell, such as that of missing values, in their group's commonest.

    Encoding does the same. Withholding the cell would tell that they exist, and cost a further cell.
    """
    width = len(stray)
    sizes = people_in_groups(people, groups * width + cells, count * width).reshape(count, width)
    is_moved = (stray & (sizes < fewest))[groups, cells]
    return np.where(is_moved, sizes.argmax(axis=1)[groups], cells)


def in_withheld_cell(
    cells: np.ndarray, people: np.ndarray, fewest: int, groups: np.ndarray | None = None, count: int = 1
) -> np.ndarray:
    """Returns whether each row's cell must be withheld, in a table with a line for each of `count` groups.

    A line's total is known. So if its cells of few people hold only a few together, its next smallest is withheld too.
    """
    groups = np.zeros(len(cells), np.int64) if groups is None else groups
    width = int(cells.max(initial=0)) + 1
    places = groups * width + cells
    sizes = people_in_groups(people, places, count * width).reshape(count, width)
    is_withheld = (sizes > 0) & (sizes < fewest)
    rows = is_withheld.ravel()[places]
    together = people_in_groups(people[rows], groups[rows], count)
    exposed = np.flatnonzero((together > 0) & (together < fewest))
    next_smallest = np.where(sizes < fewest, np.inf, sizes).argmin(axis=1)
    is_withheld[exposed, next_smallest[exposed]] = True
    return is_withheld.ravel()[places]
