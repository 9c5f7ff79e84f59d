"""The personal stage: a client's own offset, and trees of its own on top of the shared ones. Nothing here is sent."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.contract.context import Problem
from tailorfed.core.contract.people import FEWEST_PEOPLE
from tailorfed.core.tensors.weights import Weights
from tailorfed.execute.native.tree_kernels import descend, histograms
from tailorfed.methods.trees.cells import CellDrawer, Cells, find_bins
from tailorfed.methods.trees.columns import CODES, are_categories, every_mark
from tailorfed.methods.trees.derivatives import Loss, newton_steps
from tailorfed.methods.trees.forest import Tree, add_trees, tables_of
from tailorfed.methods.trees.people import PERSON, People
from tailorfed.methods.trees.question import GRADIENT_STEPS, Growing, from_words, histogram_tables, to_words
from tailorfed.methods.trees.splits import best_splits

_OFFSET_STEPS = 5
_FOLDS = 3
_ENOUGH_TO_VALIDATE = 100  # people
_FEWEST_PEOPLE = 4 * FEWEST_PEOPLE
_RATE = 0.1
_LEAF_PENALTY = 10.0  # in people of mean curvature
_LEAST_GAIN = 1.0
_MOST_ROUNDS = 150
_PATIENCE = 5
_BINS = 128
_CELLS = 600
_DOUBT = 1.0  # the standard errors by which the trees must lower the loss on held-out rows


def offset_step(
    offset: np.ndarray, gradient: np.ndarray, curvature: np.ndarray, pull: np.ndarray, problem: Problem
) -> np.ndarray:
    """Returns one Newton step on  the rows' loss + pull offset^2 / 2."""
    return newton_steps(gradient.sum(axis=0) + pull * offset, curvature.sum(axis=0) + pull, problem)


def fit_offset(loss: Loss, scores: np.ndarray, pull: np.ndarray, problem: Problem) -> np.ndarray:
    offset = np.zeros(scores.shape[1])
    for _ in range(_OFFSET_STEPS):
        gradient, curvature = loss.derivatives(scores + offset)
        least = curvature.mean(axis=0)  # before the server has measured a pull
        offset = offset + offset_step(offset, gradient, curvature, np.where(pull > 0, pull, least), problem)
    return offset


class ScoredRows(NamedTuple):
    """Some of a client's rows, with the scores from which its own trees start."""

    codes: np.ndarray
    y: Tensor
    people: People
    scores: np.ndarray


class PersonalTrees:
    """Boosts on a client's training rows, and stops by the loss on its validation rows.

    With few of those, it boosts once without each fold of its people, stops by the loss on the folds that were left
    out, and takes the mean of those models. A client that is itself one person counts its rows.
    """

    def __init__(
        self,
        problem: Problem,
        described: Weights,
        train: ScoredRows,
        val: ScoredRows,
        min_cell: int,
        random: np.random.Generator,
    ) -> None:
        self._problem = problem
        self._described = described
        self._random = random
        if train.people.count == 1:
            train, val = (rows._replace(people=People(None, len(rows.y))) for rows in (train, val))
        self._train = train
        count = train.people.count
        self._val = val if val.people.count >= _ENOUGH_TO_VALIDATE else None
        places = np.arange(count) if problem.in_order else random.permutation(count)  # neighbours in time are alike
        self._fold_of = (places * _FOLDS // count)[train.people.of_row]
        self._learns = self._fold_of != np.arange(_FOLDS)[:, None]  # [models, rows]
        if self._val is not None:
            self._learns = np.ones_like(self._learns[:1])
        self._least = max(min(count / 20, 20), min_cell)
        self._depth = int(np.clip(np.log2(count / 25), 2, 6))
        self._share_bits = (2 * PERSON * count).bit_length()

    def fit(self) -> list[Tree]:
        """Returns the client's trees. There are none unless they help."""
        if self._train.people.count < _FEWEST_PEOPLE:
            return []
        judges = self._val or self._train
        loss = Loss(self._problem, judges.y)
        first = best = loss(judges.scores)
        trees: list[Tree] = []
        kept = best_round = 0
        for round, (grown, held_out_scores) in enumerate(self._rounds(), start=1):
            trees += grown
            losses = loss(held_out_scores)
            if losses.sum() < best.sum():
                best, kept, best_round = losses, len(trees), round
            if round >= _PATIENCE + 1.25 * best_round:
                break
        gains = judges.people.totals((first - best)[:, None])
        return trees[:kept] if gains.sum() > _DOUBT * gains.std() * np.sqrt(len(gains)) else []

    def _rounds(self) -> Iterator[tuple[list[Tree], np.ndarray]]:
        """Yields each round's trees, with the scores of the rows that are held out."""
        train = self._train
        models = len(self._learns)
        drawer = self._drawer()
        loss = Loss(self._problem, torch.cat([train.y] * models))
        scores = np.repeat(train.scores[None], models, axis=0)
        val_scores = self._val.scores.copy() if self._val else train.scores
        for _ in range(_MOST_ROUNDS):
            cells = drawer.draw(_CELLS, _BINS, np.ones(train.codes.shape[1]), {}, self._random)
            if not cells.width:
                return
            derivatives = loss.derivatives(scores.reshape(-1, scores.shape[2]))
            gradient, curvature = (part.reshape(scores.shape) * self._learns[..., None] for part in derivatives)
            trees = []
            for model, (tree, nodes) in enumerate(zip(*self._grow(cells, gradient), strict=True)):
                tree = self._with_leaves(tree, nodes, gradient[model], curvature[model])
                scores[model] += tree.values[nodes]
                trees.append(replace(tree, values=tree.values / models))
            if self._val:
                add_trees(val_scores, self._val.codes, tables_of(trees))
            yield trees, val_scores if self._val else scores[self._fold_of, np.arange(len(train.y))]

    def _drawer(self) -> CellDrawer:
        shares = self._train.people.shares
        people = np.stack([np.bincount(codes, shares, CODES) for codes in self._train.codes.T]) / PERSON
        is_category = are_categories(self._described)
        bins = find_bins(people, every_mark(self._described), is_category, CODES, FEWEST_PEOPLE)
        return CellDrawer(bins, people, is_category)

    def _grow(self, cells: Cells, gradient: np.ndarray) -> tuple[list[Tree], np.ndarray]:
        """Returns a tree for each model, and each row's leaf in it."""
        codes, _, people, _ = self._train
        along = gradient @ self._random.standard_normal(gradient.shape[2])
        spread = np.sqrt(np.square(people.totals(along.T)).mean() / self._learns.mean())
        steps = np.rint(along * GRADIENT_STEPS / max(spread, 1e-12)).astype(np.int64)
        words = to_words(steps, people.shares * self._learns, self._share_bits)
        at = np.zeros(words.shape, np.uint8)
        asked = [Growing(model, Tree(), np.zeros(1, np.int64), cells) for model in range(len(words))]
        for _ in range(self._depth):
            if not any(len(growing.open) for growing in asked):
                break
            sums = histograms(codes, histogram_tables(asked), at, words).reshape(-1, cells.width)
            gradients, shares = from_words(sums, self._share_bits)
            splits = best_splits(cells, gradients[..., None] / GRADIENT_STEPS, shares / PERSON, self._least)
            end = 0
            for model, growing in enumerate(asked):
                gains = splits.gain[end : end + len(growing.open)]
                best = np.flatnonzero(gains > _LEAST_GAIN)
                tree = growing.tree.split(growing.open[best], splits.columns[end + best], splits.goes_right[end + best])
                is_open = splits.people[end + best].ravel() >= 2 * self._least
                asked[model] = Growing(model, tree, np.arange(growing.tree.size, tree.size)[is_open], cells)
                end += len(gains)
            descend(codes, tables_of([growing.tree for growing in asked]), at, np.ones(len(at), np.int64))
        return [growing.tree for growing in asked], at

    def _with_leaves(self, tree: Tree, nodes: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> Tree:
        slopes, bends = (
            np.column_stack([np.bincount(nodes, column, tree.size) for column in part.T])[tree.leaves]
            for part in (gradient, curvature)
        )
        penalty = _LEAF_PENALTY * bends.sum(axis=0) / self._train.people.count
        return tree.with_leaves(_RATE * newton_steps(slopes, bends + penalty, self._problem))
