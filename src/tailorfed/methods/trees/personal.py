"""The personal stage: a client's own offset, and trees of its own on top of the shared ones. Nothing here is sent."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from tailorfed.core.contract.context import Problem
from tailorfed.core.contract.people import FEWEST_PEOPLE
from tailorfed.core.tensors.weights import Weights
from tailorfed.execute.native.tree_kernels import descend, histograms
from tailorfed.methods.trees.answering import TrainingRows
from tailorfed.methods.trees.cells import CellDrawer, Cells, find_bins
from tailorfed.methods.trees.columns import CODES, are_categories, every_mark
from tailorfed.methods.trees.derivatives import Loss, newton_steps
from tailorfed.methods.trees.forest import Tree, tables_of
from tailorfed.methods.trees.people import PERSON, People
from tailorfed.methods.trees.question import GRADIENT_STEPS, Growing, from_words, histogram_tables, to_words
from tailorfed.methods.trees.splits import best_splits

_OFFSET_STEPS = 5
_FOLDS = 3
_FEWEST_PEOPLE = 4 * FEWEST_PEOPLE
_RATE = 0.1
_LEAF_PENALTY = 10.0  # in people of mean curvature
_LEAST_GAIN = 1.0
_MOST_ROUNDS = 150
_PATIENCE = 5
_BINS = 32
_CELLS = 600
_COLUMN_SHARE = 0.7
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


class PersonalTrees:
    """Boosts once without each fold of a client's people, and stops by the loss on the folds that were left out.

    The result is the mean of those models. A client that is itself one person counts its rows.
    """

    def __init__(self, problem: Problem, described: Weights, rows: TrainingRows, random: np.random.Generator) -> None:
        self._problem = problem
        self._described = described
        self._rows = rows
        self._random = random
        self._people = rows.people if rows.people.count > 1 else People(None, len(rows.codes))
        count = self._people.count
        places = np.arange(count) if problem.in_order else random.permutation(count)  # neighbours in time are alike
        fold_of = (places * _FOLDS // max(count, 1))[self._people.of_row]
        self._learns = fold_of != np.arange(_FOLDS)[:, None]  # [folds, rows]
        self._least = float(np.clip(count / 20, FEWEST_PEOPLE, 20))
        self._depth = int(np.clip(np.log2(max(count, 1) / 25), 2, 6))
        self._share_bits = (2 * PERSON * count).bit_length()

    def fit(self, start: np.ndarray) -> list[Tree]:
        """Returns the trees to add to the scores `start` of the training rows. There are none unless they help."""
        if self._people.count < _FEWEST_PEOPLE:
            return []
        drawer = self._drawer()
        loss = Loss(self._problem, torch.cat([self._rows.y] * _FOLDS))
        scores = np.repeat(start[None], _FOLDS, axis=0)
        held_out = (self._learns.argmin(axis=0), np.arange(len(start)))
        first = best = self._rows.loss(start)
        trees: list[Tree] = []
        kept = 0
        while len(trees) < _FOLDS * min(_MOST_ROUNDS, _PATIENCE + 1.25 * kept / _FOLDS):
            cells = drawer.draw(_CELLS, _BINS, np.ones(self._rows.codes.shape[1]), _COLUMN_SHARE, self._random)
            if not cells.width:
                break
            derivatives = loss.derivatives(scores.reshape(-1, start.shape[1]))
            gradient, curvature = (part.reshape(scores.shape) * self._learns[..., None] for part in derivatives)
            for fold, (tree, nodes) in enumerate(zip(*self._grow(cells, gradient), strict=True)):
                tree = self._with_leaves(tree, nodes, gradient[fold], curvature[fold])
                scores[fold] += tree.values[nodes]
                trees.append(replace(tree, values=tree.values / _FOLDS))
            losses = self._rows.loss(scores[held_out])
            if losses.sum() < best.sum():
                best = losses
                kept = len(trees)
        gains = self._people.totals((first - best)[:, None])
        return trees[:kept] if gains.sum() > _DOUBT * gains.std() * np.sqrt(len(gains)) else []

    def _drawer(self) -> CellDrawer:
        people = np.stack([np.bincount(codes, self._people.shares, CODES) for codes in self._rows.codes.T]) / PERSON
        is_category = are_categories(self._described)
        bins = find_bins(people, every_mark(self._described), is_category, 4 * _BINS, FEWEST_PEOPLE)
        return CellDrawer(bins, people, is_category)

    def _grow(self, cells: Cells, gradient: np.ndarray) -> tuple[list[Tree], np.ndarray]:
        """Returns a tree for each fold, and each row's leaf in it."""
        codes = self._rows.codes
        along = gradient @ self._random.standard_normal(gradient.shape[2])
        spread = np.sqrt(np.square(self._people.totals(along.T)).mean() * _FOLDS / (_FOLDS - 1))
        steps = np.rint(along * GRADIENT_STEPS / max(spread, 1e-12)).astype(np.int64)
        words = to_words(steps, self._people.shares * self._learns, self._share_bits)
        at = np.zeros((_FOLDS, len(codes)), np.uint8)
        asked = [Growing(fold, Tree(), np.zeros(1, np.int64), cells) for fold in range(_FOLDS)]
        for _ in range(self._depth):
            if not any(len(growing.open) for growing in asked):
                break
            sums = histograms(codes, histogram_tables(asked), at, words).reshape(-1, cells.width)
            gradients, shares = from_words(sums, self._share_bits)
            splits = best_splits(cells, gradients[..., None] / GRADIENT_STEPS, shares / PERSON, self._least)
            end = 0
            for fold, growing in enumerate(asked):
                gains = splits.gain[end : end + len(growing.open)]
                best = np.flatnonzero(gains > _LEAST_GAIN)
                tree = growing.tree.split(growing.open[best], splits.columns[end + best], splits.goes_right[end + best])
                is_open = splits.people[end + best].ravel() >= 2 * self._least
                asked[fold] = Growing(fold, tree, np.arange(growing.tree.size, tree.size)[is_open], cells)
                end += len(gains)
            descend(codes, tables_of([growing.tree for growing in asked]), at, np.ones(_FOLDS, np.int64))
        return [growing.tree for growing in asked], at

    def _with_leaves(self, tree: Tree, nodes: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> Tree:
        slopes, bends = (
            np.column_stack([np.bincount(nodes, column, tree.size) for column in part.T])[tree.leaves]
            for part in (gradient, curvature)
        )
        penalty = _LEAF_PENALTY * bends.sum(axis=0) / self._people.count
        return tree.with_leaves(_RATE * newton_steps(slopes, bends + penalty, self._problem))
