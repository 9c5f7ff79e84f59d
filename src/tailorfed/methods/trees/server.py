"""The server's half: from one round's summed answers to the next question.

A tree gains one level in a round. So that this takes few rounds, many trees grow at once, each a level behind the one
before. Each level, and at last the leaves, are fitted to the gradients of that moment.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from tailorfed.core.contract.context import ServerContext
from tailorfed.core.tensors.record import Record
from tailorfed.methods.trees.cells import CellDrawer, Cells, find_bins
from tailorfed.methods.trees.columns import CODES, are_categories, describe_columns, every_mark
from tailorfed.methods.trees.derivatives import basis_of, newton_steps
from tailorfed.methods.trees.forest import Tree, joined, packed, part_of, tree_count
from tailorfed.methods.trees.people import PERSON
from tailorfed.methods.trees.question import FINE_STEPS, GRADIENT_STEPS, Answer, Growing, Question, from_words
from tailorfed.methods.trees.splits import best_splits

OPENING_ROUNDS = 4  # in which only the constant is fitted, since no tree is finished
_TREES_PER_ROUND = 3
_BINS = 255
_TREES_PER_DEPTH = 4  # the first trees are shallow, so that there is soon a model
_RATES = (0.04, 0.15)
_PEOPLE_FOR_FULL_RATE = 5000
_LEAF_PENALTY = 10.0  # in people of mean curvature
_LEAST_GAIN = 0.5
_PEOPLE_PER_CELL = 10
_PEOPLE_PER_LEAF = 100  # on average, in a tree of the default size
_MOST_LEAVES = 64
_MOST_DIRECTIONS = 2
_BYTES_TO_ASK_A_CELL = 2
_PULL_ROWS = (1, 200)  # the range of the pull on a client's offset, in rows of mean curvature
_NO_CELLS = Cells(np.zeros(0, np.int32), np.zeros((0, CODES), bool), np.zeros(0, bool))


@dataclass(frozen=True)
class Growth:
    """The settings of `BoostedTrees` that the server follows."""

    rate: float | None
    depth: int
    leaves: int | None
    min_leaf: int
    min_cell: int
    cells: int
    patience: int


def first_state(s: ServerContext) -> Record:
    """The first question is a count of the people who have each code, from which the bins follow."""
    described = describe_columns(s.model)
    marks = every_mark(described)
    scores = len(basis_of(s.problem))
    census = Growing(
        -1, _root(scores), np.zeros(1, np.uint8), Cells(np.arange(len(marks)), marks, are_categories(described))
    )
    counters = ("kept", "known", "known_by", "rows", "rounds", "best_round", "started")
    return Record(
        trees=packed([], scores),
        question=Question([census], np.zeros((scores, 1)), _share_bits(s.problem.rows)).as_record(),
        census=torch.zeros(0, CODES),
        bins=torch.zeros(0, CODES, dtype=torch.bool),
        is_category=torch.from_numpy(are_categories(described)),
        usefulness=torch.zeros(len(marks), dtype=torch.float64),
        pull=torch.zeros(scores, dtype=torch.float64),
        is_over=torch.tensor(False),
        **{name: torch.tensor(0) for name in counters},
    )


def message(server: Record, s: ServerContext) -> Record:
    """Returns the question with the trees since all clients last answered. For a new client that is all trees."""
    first = int(server.known) if server.known_by >= s.problem.clients else 0
    passed_on = {name: getattr(server, name) for name in ("question", "kept", "pull", "rows", "is_over")}
    return Record(first=torch.tensor(first), trees=part_of(server.trees, first), **passed_on)


def round_traffic(growth: Growth, s: ServerContext) -> tuple[int, int]:
    """Returns about the numbers in a reply and the bytes in a message, while trees of the largest size are growing."""
    scores = len(basis_of(s.problem))
    leaves = growth.leaves or _MOST_LEAVES
    levels = min(growth.depth, leaves - 1)
    cells = min(scores, _MOST_DIRECTIONS) * growth.cells * math.sqrt(levels * leaves)
    split_bytes = 37 + 8 * scores
    tree_bytes = split_bytes * leaves * (levels / 2 + 1) + levels * _BYTES_TO_ASK_A_CELL * growth.cells
    return int(_TREES_PER_ROUND * (cells + leaves * (1 + 2 * scores))), int(_TREES_PER_ROUND * tree_bytes)


def _root(scores: int) -> Tree:
    return Tree().with_leaves(np.zeros((1, scores)))


def _default_rate(people: int, scores: int) -> float:
    """Few people need small steps. Several scores share each tree, and their curvature is a cautious bound."""
    rate = np.clip(_RATES[1] * math.sqrt(people * scores / _PEOPLE_FOR_FULL_RATE), *_RATES)
    return float(rate * min(math.sqrt(scores), 2))


def _share_bits(rows: int) -> int:
    """Returns the bits for a sum of shares, with room for its noise and for members that join."""
    return (8 * PERSON * max(rows, 1000)).bit_length()


class ServerRound:
    """One update of the server's state."""

    def __init__(self, growth: Growth, server: Record, replies: Record, s: ServerContext) -> None:
        self._growth = growth
        self._server = server
        self._problem = s.problem
        self._random = s.random("trees")
        self._question = Question.of(server.question)
        self._answer: Answer = self._question.read_answer(replies.sums)
        self._clients_behind, self._clients, rows, people, noise, self._loss_change = self._answer.counts.tolist()
        self._rows = max(rows, 1)
        self._people = max(people, 1)
        self._noise = noise / FINE_STEPS
        self._totals = self._answer.totals / FINE_STEPS
        # A split should still have enough people when they are counted again, with noise that only takes away.
        self._least = max(growth.min_leaf, growth.min_cell + self._noise + 4.4 * math.sqrt(self._noise))
        scores = len(server.pull)
        self._rate = growth.rate or _default_rate(self._people, scores)
        self._most_leaves = growth.leaves or int(np.clip(self._people * scores / _PEOPLE_PER_LEAF, 4, _MOST_LEAVES))
        self._usefulness = server.usefulness.numpy(force=True).copy()

    def next_state(self) -> Record:
        server = self._server
        count = tree_count(server.trees)
        if self._clients_behind:
            server = server.but(known=torch.tensor(0))
        elif self._clients >= self._problem.clients:
            server = server.but(known=torch.tensor(count), known_by=torch.tensor(self._clients))
        if server.is_over:
            return server
        server = server.but(rounds=server.rounds + 1, rows=torch.tensor(self._rows))
        if self._loss_change <= 0 or count <= OPENING_ROUNDS:
            server = server.but(kept=torch.tensor(count))
        if server.kept > self._server.kept or server.rounds <= OPENING_ROUNDS + self._growth.depth:
            server = server.but(best_round=server.rounds)
        if server.rounds - server.best_round > self._growth.patience:
            return server.but(question=replace(self._question, asked=[]).as_record(), is_over=torch.tensor(True))
        if not len(server.census):
            server = self._with_bins(server)

        finished = self._finished_trees()
        if server.rounds <= OPENING_ROUNDS:
            finished = [Tree().with_leaves(newton_steps(self._totals[:1], self._totals[1:2], self._problem))]
        drawer = CellDrawer(*(tensor.numpy(force=True) for tensor in (server.bins, server.census, server.is_category)))
        asked = self._next_level(drawer)
        for number in range(int(server.started), int(server.started) + _TREES_PER_ROUND):
            asked += self._asking(
                number, _root(len(server.pull)), np.zeros(1, np.int64), np.array([self._people]), drawer
            )
        question = Question(asked, self._next_directions(), _share_bits(max(self._rows, self._problem.rows)))
        return server.but(
            trees=joined(server.trees, packed(finished, len(server.pull))),
            question=question.as_record(),
            started=server.started + _TREES_PER_ROUND,
            usefulness=torch.from_numpy(self._usefulness),
            pull=torch.from_numpy(self._pull()) if server.rounds >= OPENING_ROUNDS else server.pull,
        )

    def _with_bins(self, server: Record) -> Record:
        cells = self._question.asked[0].cells
        people = from_words(self._answer.cells[0], self._question.share_bits)[1][cells.of_code] / PERSON
        people[:, 1:] *= cells.marks[:, 1:]  # a cell is counted once, at its first code
        bins = find_bins(people, cells.marks, cells.is_category, _BINS, self._least / 2)
        return server.but(census=torch.from_numpy(people).float(), bins=torch.from_numpy(bins))

    def _finished_trees(self) -> list[Tree]:
        """Returns the trees whose leaves were asked for, but for any with a leaf that may have too few people."""
        trees = [self._question.asked[place].tree for place in self._question.closing]
        sums = np.split(self._answer.leaves, np.cumsum([len(tree.leaves) for tree in trees]))
        rate = min(self._rate, 1 / max(len(trees), 1))  # they all step from the same gradients
        penalty = _LEAF_PENALTY * self._totals[1] / self._people
        finished = []
        for tree, leaves in zip(trees, sums, strict=False):
            if leaves[:, 0].min() >= self._growth.min_cell * PERSON:
                gradient, curvature = np.split(leaves[:, 1:] / FINE_STEPS, 2, axis=1)
                steps = newton_steps(gradient, curvature.clip(0) + penalty, self._problem)
                finished.append(tree.with_leaves(rate * steps))
        return finished

    def _next_level(self, drawer: CellDrawer) -> list[Growing]:
        words = np.zeros((len(self._answer.cells), len(self._question.is_sent)), np.int64)
        words[:, self._question.is_sent] = self._answer.cells
        gradients, shares = from_words(words, self._question.share_bits)
        asked = []
        end = 0
        for growing in self._question.asked:
            shape = (len(growing.open), growing.cells.width)
            span = slice(end, end := end + math.prod(shape))
            if not len(growing.open) or growing.number < 0:
                continue
            scaled = gradients[:, span].T.reshape(*shape, -1) / GRADIENT_STEPS
            people = shares[:, span].mean(axis=0).reshape(shape) / PERSON
            splits = best_splits(growing.cells, scaled, people, self._least, self._noise * growing.is_sent)
            self._note_usefulness(growing.cells.columns, splits.column_gains)

            best = np.flatnonzero(splits.gain > _LEAST_GAIN)
            sizes = splits.people[best].ravel()
            steps = self._expected_steps(splits.gradient[best], sizes)
            tree = growing.tree.split(growing.open[best], splits.columns[best], splits.goes_right[best], steps)

            # Each node that is asked about costs traffic, so only the most promising stay open.
            levels_left = min(self._growth.depth, OPENING_ROUNDS - 1 + growing.number // _TREES_PER_DEPTH) - tree.depth
            count = math.ceil((self._most_leaves - len(tree.leaves)) / levels_left) if levels_left else 0
            promise = (sizes >= 2 * self._least) * sizes * np.sqrt(splits.gain[best].repeat(2))
            children = np.sort(np.argsort(-promise, kind="stable")[:count])
            asked += self._asking(growing.number, tree, growing.tree.size + children, sizes[children], drawer)
        return asked

    @cached_property
    def _from_directions(self) -> np.ndarray:
        """[directions, scores]: turns sums along the directions into the likeliest gradient that has them."""
        back = self._question.directions.T * self._totals[3]
        return np.linalg.pinv(back @ self._question.directions, rtol=1e-3) @ back

    def _expected_steps(self, on_left: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Returns, for the children of new splits, about what they will add to the scores when their tree is done."""
        gradient = on_left @ self._from_directions
        gradient = np.stack([gradient, -gradient], axis=1).reshape(-1, gradient.shape[1])
        curvature = (sizes[:, None] + _LEAF_PENALTY) * self._totals[1] / self._people
        return min(self._rate, _RATES[1]) * newton_steps(gradient, curvature, self._problem)

    def _asking(
        self, number: int, tree: Tree, nodes: np.ndarray, people: np.ndarray, drawer: CellDrawer
    ) -> list[Growing]:
        """Returns the question about those of the nodes that can be split, or about the leaves, or none."""
        is_open = people >= 2 * self._least
        if is_open.any():
            width = int(self._growth.cells / math.sqrt(is_open.sum()))
            finest = min(int(np.median(people[is_open])) // _PEOPLE_PER_CELL, _BINS)
            appeal = np.where(self._usefulness > 0, self._usefulness, self._usefulness.max() or 1)
            codes_in = tree.codes_in(nodes[is_open])
            cells = drawer.draw(width, finest, appeal, codes_in, self._random)
            if cells.width:
                return [Growing(number, tree, nodes[is_open], cells, cells.reachable(is_open.sum(), codes_in))]
        return [Growing(number, tree, nodes[:0], _NO_CELLS)] if tree.depth else []

    def _note_usefulness(self, columns: np.ndarray, gains: np.ndarray) -> None:
        """Keeps a running mean of each column's gain, relative to the others'. Useful columns are asked about more."""
        relative = 0.05 + gains / max(gains.mean(), 1e-9)
        before = self._usefulness[columns]
        self._usefulness[columns] = np.where(before > 0, 0.95 * before + 0.05 * relative, relative.clip(1))

    def _next_directions(self) -> np.ndarray:
        """Returns random mixtures of the directions in which the last leaves differed, scaled by the gradients."""
        variances = np.maximum(self._totals[3] / self._people, 1e-12)
        scores = len(variances)
        if scores == 1:
            return 1 / np.sqrt(variances)[None]
        count = min(scores, _MOST_DIRECTIONS)
        leaves = self._answer.leaves
        means = leaves[:, 1 : 1 + scores] / FINE_STEPS / np.sqrt(np.maximum(leaves[:, :1] / PERSON, 1) * variances)
        directions = means.T @ self._random.standard_normal((len(means), count))
        directions += self._random.standard_normal((scores, count))
        return directions / np.sqrt(variances @ directions**2)

    def _pull(self) -> np.ndarray:
        """Returns how strongly offsets are pulled to 0: the more, the less the clients differ beyond chance."""
        curvature = np.maximum(self._totals[1] / self._rows, 1e-12)
        chance = np.maximum(self._totals[2] / self._rows, 1e-12) / curvature**2  # the variance of one row's offset
        between = (self._totals[4] - self._clients * chance) / self._rows
        fewest, most = _PULL_ROWS
        return curvature * np.maximum(chance / np.maximum(between, chance / most), fewest)
