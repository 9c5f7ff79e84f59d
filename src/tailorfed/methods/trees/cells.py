"""Which codes share a cell of a histogram.

A column's cells are given by marks. For a number, a mark is a code at which a new range starts. For a category, a
marked code has a cell of its own, and all others share the first.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from tailorfed.methods.trees.columns import CODES, MISSING

_MOST_EXTRA_CELLS = 4  # times those of an ordinary column, for the most useful
_COLUMN_SHARE = 0.8
_FEWEST_CELLS = 8  # of a column that has so many


class Cells:
    """The cells of some columns, side by side. That is one node's histogram."""

    def __init__(self, columns: np.ndarray, marks: np.ndarray, is_category: np.ndarray) -> None:
        self.columns = columns
        self.marks = marks
        self.is_category = is_category
        self.counts = marks.sum(axis=1) + 1
        self.starts = np.cumsum(self.counts) - self.counts
        self.width = int(self.counts.sum())

    @cached_property
    def of_code(self) -> np.ndarray:
        """[columns, 256]: the place in the histogram of each code."""
        within = self.marks.cumsum(axis=1) * (self.marks | ~self.is_category[:, None])
        return (within + self.starts[:, None]).astype(np.int32)

    def reachable(self, nodes: int, codes_in: Mapping[int, np.ndarray]) -> np.ndarray:
        """Returns [nodes, cells]: whether a row of the node can be in the cell. `codes_in` is from `Tree.codes_in`."""
        found = np.ones((nodes, self.width), bool)
        for place, column in enumerate(self.columns.tolist()):
            if column in codes_in:
                found[:, self.starts[place] : self.starts[place] + self.counts[place]] = False
                node, code = codes_in[column].nonzero()
                found[node, self.of_code[place, code]] = True
        return found


def find_bins(people: np.ndarray, possible: np.ndarray, is_category: np.ndarray, bins: int, least: float) -> np.ndarray:
    """Returns the marks [columns, 256] of bins with about as many people each, and no fewer than `least`.

    Args:
        people: The people who have each code of each column. It may have noise.
        possible: The marks to choose from.
        is_category: For each column.
        bins: About the most that a number gets.
        least: The fewest people in a bin.
    """
    marks = possible & (people >= least)  # of categories, and of missing values
    for column in np.flatnonzero(is_category):
        if people[column, ~marks[column]].sum() < least:  # the shared cell would hold little but noise
            marks[column, np.where(marks[column], people[column], np.inf).argmin()] = False
    for column in np.flatnonzero(~is_category):
        counts = people[column, :MISSING]
        marks[column, :MISSING] = possible[column, :MISSING]
        if possible[column, :MISSING].sum() > 1:
            marks[column, :MISSING] = _ranges(counts.tolist(), max(counts.sum() / bins, least), least)
    return marks


def _ranges(counts: list[float], size: float, least: float) -> np.ndarray:
    """Marks where ranges of `size` people start. A value that so many have is a range by itself."""
    marks = np.zeros(len(counts) + 1, bool)
    filled = 0.0
    for code, count in enumerate(counts):
        marks[code] |= count >= size and filled >= least
        filled += count
        if filled >= size:
            marks[code + 1] = True
            filled = 0.0
    return marks[:-1]


class CellDrawer:
    """Draws coarse cells from the bins. Each draw has other columns and thresholds, so together they reach all."""

    def __init__(self, bins: np.ndarray, people: np.ndarray, is_category: np.ndarray) -> None:
        self._bins = bins
        self._people = people
        self._is_category = is_category
        self._counts = bins.sum(axis=1) + 1
        self._usable = np.flatnonzero(self._counts > 1)

    def draw(
        self,
        width: int,
        finest: int,
        appeal: np.ndarray,
        codes_in: Mapping[int, np.ndarray],
        random: np.random.Generator,
    ) -> Cells:
        """Returns cells of which about `width` can be reached in a node.

        Args:
            width: The cells to aim at.
            finest: About the most of them for one column.
            appeal: For each column, how likely it is to be drawn, and to get many cells.
            codes_in: The codes that can reach the nodes. A column that is narrowed down gets finer cells.
            random: The source of chance.
        """
        reach = np.ones(len(self._bins))
        for column, codes in codes_in.items():
            reach[column] = (np.count_nonzero(codes & self._bins[column]) / len(codes) + 1) / self._counts[column]
        waits = random.exponential(size=len(self._usable)) / appeal[self._usable]
        columns = self._usable[np.argsort(waits)][: max(round(_COLUMN_SHARE * len(waits)), 3)]
        factors = (appeal[columns] / appeal.mean()).clip(1, _MOST_EXTRA_CELLS) / reach[columns]
        choices = np.arange(_FEWEST_CELLS, max(finest, _FEWEST_CELLS) + 1)[:, None] * factors
        sizes = np.minimum(choices.astype(int), self._counts[columns])
        sizes = sizes[max(np.count_nonzero(sizes @ reach[columns] <= width) - 1, 0)]
        costs = sizes * reach[columns]
        fit = np.cumsum(costs) - costs < width
        columns = columns[fit]
        return Cells(columns, self._thinned(columns, sizes[fit], random), self._is_category[columns])

    def _thinned(self, columns: np.ndarray, sizes: np.ndarray, random: np.random.Generator) -> np.ndarray:
        bins = self._bins[columns]
        kept = (sizes / self._counts[columns])[:, None]
        ranges = np.floor(bins.cumsum(axis=1) * kept + random.random((len(columns), 1)))
        marks = np.diff(ranges, axis=1, prepend=0) > 0
        marks[:, MISSING] = bins[:, MISSING]
        for place in np.flatnonzero(self._is_category[columns]):  # common categories are likelier to get a cell
            codes = np.flatnonzero(bins[place])
            waits = random.exponential(size=len(codes)) / self._people[columns[place], codes]
            marks[place] = np.bincount(codes[np.argsort(waits)[: sizes[place] - 1]], minlength=CODES)
        return marks
