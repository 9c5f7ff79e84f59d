"""One client's rows as the trees see them, and its answer to a round's question."""

from __future__ import annotations

import hashlib
from functools import cached_property

import numpy as np

from tailorfed.core.contract.context import Problem
from tailorfed.core.steps.batch import Examples
from tailorfed.execute.native.tree_kernels import add_values, descend, histograms
from tailorfed.methods.trees.columns import Coder
from tailorfed.methods.trees.derivatives import Loss
from tailorfed.methods.trees.forest import Forest, add_trees, tables_of
from tailorfed.methods.trees.people import PERSON, People, decoy_sums
from tailorfed.methods.trees.question import FINE_STEPS, GRADIENT_STEPS, Question, histogram_tables, to_words

# In standard deviations, in a histogram. A wild number would otherwise show in every cell that its row is in.
_LARGEST_ERROR = 6
_LARGEST_GRADIENT = 100


def fine(values: np.ndarray) -> np.ndarray:
    return np.rint(values * FINE_STEPS).astype(np.int64)


class RunningScores:
    """The shared trees' scores of some rows. Trees are only ever added, so each is applied once."""

    def __init__(self, codes: np.ndarray, scores: int) -> None:
        self._codes = codes
        self._scores = np.zeros((len(codes), scores))
        self._count = 0

    def after(self, forest: Forest, count: int) -> np.ndarray:
        """Returns the scores after the first `count` trees. The next call changes them in place."""
        if count < self._count:
            self._scores[:] = 0
            self._count = 0
        if count > self._count:
            add_trees(self._scores, self._codes, forest.tables(self._count, count))
        self._count = count
        return self._scores


class PreparedQuestion:
    """A question, with the tables that all clients of one process share."""

    def __init__(self, question: Question) -> None:
        self.question = question
        self.trees = tables_of([growing.tree for growing in question.asked])
        self.histograms = histogram_tables(question.asked)


class CodedRows:
    """Some of a client's rows. What they remember between rounds only saves time."""

    def __init__(self, problem: Problem, coder: Coder, rows: Examples, people: np.ndarray | None) -> None:
        self.y = rows.y
        self.codes = coder.bytes_of(rows.x)
        self.people = People(people, len(rows.y))
        self.loss = Loss(problem, rows.y)
        self.scores = RunningScores(self.codes, self.loss.scores)


class ValidationRows(CodedRows):
    @cached_property
    def kept(self) -> RunningScores:
        """The scores after the trees that are kept, which lag behind the newest."""
        return RunningScores(self.codes, self.loss.scores)


class TrainingRows(CodedRows):
    def __init__(self, problem: Problem, coder: Coder, rows: Examples, people: np.ndarray | None) -> None:
        super().__init__(problem, coder, rows, people)
        is_number = problem.task.unweighted.is_least_squares
        self._largest = GRADIENT_STEPS * (_LARGEST_ERROR if is_number else _LARGEST_GRADIENT)
        self._reached: dict[int, tuple[int, np.ndarray]] = {}  # by tree: its depth then, and each row's node

    @cached_property
    def secret(self) -> str:
        """A key that only someone with all of these rows can know. A run with the same rows has the same."""
        targets = np.rint(8 * self.y.numpy(force=True)).astype(np.int64)
        return hashlib.sha256(self.codes.tobytes() + targets.tobytes()).hexdigest()

    def sums(
        self,
        prepared: PreparedQuestion,
        gradient: np.ndarray,
        curvature: np.ndarray,
        decoys: float,
        random: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `cells` and `leaves` of the answer, with so many `decoys` in each on average."""
        question = prepared.question
        at = self._nodes(prepared)
        expected = np.zeros(gradient.shape)  # of the growing trees, so that they do not all go after the same error
        if question.asked:
            add_values(expected, prepared.trees, at)
        along = np.rint((gradient + curvature * expected) @ (GRADIENT_STEPS * question.directions))
        along = along.clip(-self._largest, self._largest).astype(np.int64)
        bits = question.share_bits
        words = [to_words(direction, self.people.shares, bits) for direction in along.T]
        cells = np.stack([histograms(self.codes, prepared.histograms, at, row_words) for row_words in words])
        cells = cells[:, question.is_sent]

        figures = np.rint(np.hstack([gradient, curvature]) * FINE_STEPS)
        leaves = [question.blank_answer().leaves[:0]]
        for place in question.closing:
            tree = question.asked[place].tree
            nodes = at[place].astype(np.intp)
            by_node = [np.bincount(nodes, column, tree.size) for column in (self.people.shares, *figures.T)]
            leaves.append(np.column_stack(by_node)[tree.leaves].astype(np.int64))
        by_leaf = np.concatenate(leaves)

        if decoys:
            one_each = np.full((self.people.count, 1), PERSON)
            noise = decoy_sums(np.hstack([one_each, self.people.totals(along)]), cells.shape[1], decoys, random)
            cells += to_words(noise[:, 1:], noise[:, :1], bits).T
            by_leaf[:, :1] += decoy_sums(one_each, len(by_leaf), decoys, random, one_sided=True)
            by_leaf[:, 1:] += decoy_sums(self.people.totals(figures), len(by_leaf), decoys, random)
        return cells, by_leaf

    def _nodes(self, prepared: PreparedQuestion) -> np.ndarray:
        """Returns each row's node in each growing tree."""
        asked = prepared.question.asked
        at = np.zeros((len(asked), len(self.codes)), np.uint8)
        steps = prepared.trees.depth.copy()
        for place, growing in enumerate(asked):
            depth, nodes = self._reached.get(growing.number, (0, at[place]))
            if 0 < depth <= steps[place]:
                at[place] = nodes
                steps[place] -= depth
        descend(self.codes, prepared.trees, at, steps)
        self._reached = {growing.number: (growing.tree.depth, nodes) for growing, nodes in zip(asked, at, strict=True)}
        return at
