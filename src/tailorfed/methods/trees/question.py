"""What the server asks in one round, and how the answers are laid out.

All answers are sums of whole numbers. They are exact in any order and under any mask, and so do not depend on how rows
are divided among clients.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.tensors.record import Record
from tailorfed.execute.native.tree_kernels import HistogramTables
from tailorfed.methods.trees.cells import Cells
from tailorfed.methods.trees.columns import CODES
from tailorfed.methods.trees.forest import NODES, Tree, packed, unpacked

GRADIENT_STEPS = 256  # in one standard deviation of a gradient, in a histogram
FINE_STEPS = 2**20  # in 1, in all other sums
_WIRE_STEP = 2.0**-32  # the smallest that a secure sum carries


@dataclass(frozen=True)
class Growing:
    """A tree that is not finished. The server asks for the histograms of its `open` nodes or, if none, its leaves."""

    number: int
    tree: Tree
    open: np.ndarray
    cells: Cells
    reachable: np.ndarray | None = None  # [open nodes, cells]. Only these are sent; None stands for all

    @property
    def is_sent(self) -> np.ndarray:
        return np.ones((len(self.open), self.cells.width), bool) if self.reachable is None else self.reachable


def histogram_tables(asked: Sequence[Growing]) -> HistogramTables:
    """Returns where each tree's histograms lie in one vector: tree by tree, then node by node."""
    node_start = np.full((len(asked), NODES), -1, np.int64)
    size = 0
    for starts, growing in zip(node_start, asked, strict=True):
        starts[growing.open] = size + growing.cells.width * np.arange(len(growing.open))
        size += growing.cells.width * len(growing.open)
    return HistogramTables(
        node_start,
        np.cumsum([0, *(len(growing.cells.columns) for growing in asked)]),
        np.concatenate([[], *(growing.cells.columns for growing in asked)]).astype(np.int32),
        np.concatenate([np.zeros((0, CODES), np.int32), *(growing.cells.of_code for growing in asked)]),
        size,
    )


def to_words(gradients: np.ndarray, shares: np.ndarray, share_bits: int) -> np.ndarray:
    """Returns gradients and shares of people in one number, which halves the traffic and the work."""
    return (gradients << share_bits) + shares


def from_words(words: np.ndarray, share_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Undoes `to_words`, also for sums whose noise has made the shares negative."""
    gradients = (words + (1 << share_bits - 1)) >> share_bits
    return gradients, words - (gradients << share_bits)


class Answer(NamedTuple):
    """One client's answer, or the sum of all. Gradients and their like are in `FINE_STEPS`."""

    counts: np.ndarray  # clients that lack trees, the others, rows, people, decoys in a cell, change of validation loss
    totals: np.ndarray  # [5, scores]: gradient, curvature, squared gradient by row and by person, squared offset
    cells: np.ndarray  # [directions, cells], as words
    leaves: np.ndarray  # [leaves, 1 + 2 scores]: shares of people, gradient, curvature

    def as_tensor(self) -> Tensor:
        return torch.from_numpy(np.concatenate([part.ravel() for part in self]) * _WIRE_STEP)


@dataclass(frozen=True)
class Question:
    """The trees that are growing, and how to write gradients into their histograms.

    Attributes:
        asked: The trees.
        directions: [scores, directions]. A histogram sums the gradient along these, and not for every score.
        share_bits: The low bits of a word, which hold the shares of people.
    """

    asked: Sequence[Growing]
    directions: np.ndarray
    share_bits: int

    @cached_property
    def closing(self) -> list[int]:
        """The places in `asked` of the trees whose leaves are asked for."""
        return [place for place, growing in enumerate(self.asked) if not len(growing.open)]

    @cached_property
    def is_sent(self) -> np.ndarray:
        """For each cell of all histograms, whether it is in the answer."""
        return np.concatenate([np.zeros(0, bool), *(growing.is_sent.ravel() for growing in self.asked)])

    def blank_answer(self) -> Answer:
        scores, directions = self.directions.shape
        cells = int(np.count_nonzero(self.is_sent))
        leaves = sum(len(self.asked[place].tree.nodes) + 1 for place in self.closing)
        shapes = [(6,), (5, scores), (directions, cells), (leaves, 1 + 2 * scores)]
        return Answer(*(np.zeros(shape, np.int64) for shape in shapes))

    def read_answer(self, tensor: Tensor) -> Answer:
        blank = self.blank_answer()
        numbers = np.rint(tensor.numpy(force=True) / _WIRE_STEP).astype(np.int64)
        parts = np.split(numbers, np.cumsum([part.size for part in blank[:-1]]))
        return Answer(*(part.reshape(like.shape) for part, like in zip(parts, blank, strict=True)))

    def as_record(self) -> Record:
        all_cells = [growing.cells for growing in self.asked]
        marks = np.concatenate([np.zeros((0, CODES), bool), *(cells.marks for cells in all_cells)])
        sizes = [(growing.number, len(growing.open), len(growing.cells.columns)) for growing in self.asked]
        arrays = {
            "sizes": np.array(sizes, np.int32).reshape(-1, 3),
            "open": np.concatenate([[], *(growing.open for growing in self.asked)]).astype(np.uint8),
            "columns": np.concatenate([[], *(cells.columns for cells in all_cells)]).astype(np.int32),
            "is_category": np.concatenate([[], *(cells.is_category for cells in all_cells)]).astype(np.uint8),
            "marks": np.packbits(marks, axis=1),
            "is_sent": np.packbits(self.is_sent),
            "directions": self.directions,
            "share_bits": np.array(self.share_bits),
        }
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return Record(trees=packed([growing.tree for growing in self.asked], len(self.directions)), **tensors)

    @classmethod
    def of(cls, record: Record) -> Question:
        numbers, open_counts, column_counts = record.sizes.numpy(force=True).T
        opened = np.split(record.open.numpy(force=True), np.cumsum(open_counts))
        by_column = (
            record.columns.numpy(force=True),
            np.unpackbits(record.marks.numpy(force=True), axis=1, count=CODES).astype(bool),
            record.is_category.numpy(force=True).astype(bool),
        )
        all_cells = map(Cells, *(np.split(array, np.cumsum(column_counts)) for array in by_column))
        is_sent = np.unpackbits(record.is_sent.numpy(force=True)).astype(bool)
        asked = []
        for number, tree, nodes, cells in zip(
            numbers.tolist(), unpacked(record.trees), opened, all_cells, strict=False
        ):
            count = len(nodes) * cells.width
            asked.append(Growing(number, tree, nodes, cells, is_sent[:count].reshape(len(nodes), cells.width)))
            is_sent = is_sent[count:]
        return cls(asked, record.directions.numpy(force=True), int(record.share_bits))
