"""The metrics of classification. Outputs are logits, [rows, classes], and `y` holds class numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from tailorfed.tasks import ranking
from tailorfed.tasks.metric import MeanMetric, Metric, SiteMetric, contributions_of, group_means

# How far an imaginary row moves each score. Set by the simulation of coverage in the tests.
IMAGINARY_PLACEMENT = 0.35
_IMAGINARY_RECALL = 0.8
_IMAGINARY_PRECISION = 0.6


def probabilities(outputs: np.ndarray) -> np.ndarray:
    """Returns the softmax of each row, in double precision."""
    return np.exp(_log_probabilities(outputs))


def _log_probabilities(outputs: np.ndarray) -> np.ndarray:
    logits = outputs.astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def brier_by_class(outputs: np.ndarray) -> np.ndarray:
    """Returns each row's Brier score if each class were the true one. With two classes it is that of one of them."""
    shares = probabilities(outputs)
    scores = np.maximum((shares**2).sum(axis=1, keepdims=True) - 2 * shares + 1, 0)
    return scores / 2 if outputs.shape[1] == 2 else scores


def _hits(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (outputs.argmax(axis=1) == y).astype(np.float64)


def _log_losses(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    # Classes come first, since NumPy reduces over a short last axis several times more slowly.
    logits = np.array(outputs.T, dtype=np.float64, order="C")
    logits -= logits.max(axis=0)
    of_truth = logits[y, np.arange(len(y))]
    return np.log(np.exp(logits, out=logits).sum(axis=0)) - of_truth


def _brier_scores(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return brier_by_class(outputs)[np.arange(len(y)), y]


def _squares_of_likeliest(
    by_class: Callable[[np.ndarray], np.ndarray], outputs: np.ndarray, baseline: np.ndarray
) -> np.ndarray:
    """Returns the larger of each row's squared gains under its two likeliest classes."""
    likeliest = np.argsort(probabilities(outputs) + probabilities(baseline), axis=1)[:, -2:]
    gains = np.take_along_axis(by_class(outputs) - by_class(baseline), likeliest, axis=1)
    return (gains**2).max(axis=1)


class _LogLoss(MeanMetric):
    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        return group_means(_squares_of_likeliest(_log_probabilities, outputs, baseline), groups, count)


class _Brier(MeanMetric):
    def are_possible(self, sums: np.ndarray, rows: float, loss_sum: float) -> bool:
        return bool(sums[0] <= 2.001 * rows)

    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        return group_means(_squares_of_likeliest(brier_by_class, outputs, baseline), groups, count)


class _ClassCells:
    """The classes that occur in each group. An imaginary row weighs the more, the rarer its class is."""

    def __init__(self, y: np.ndarray, groups: np.ndarray, count: int, classes: int, *, positive_only: bool) -> None:
        cells, rows = np.unique(groups * classes + y, return_counts=True)
        if positive_only:
            rows = rows[cells % 2 == 1]
            cells = cells[cells % 2 == 1]
        self.rows = rows
        self.groups = cells // classes
        self.group_sizes = np.bincount(groups, minlength=count)
        self.classes_present = np.maximum(np.bincount(self.groups, minlength=count), 1)

    def by_group(self, squares: np.ndarray) -> np.ndarray:
        """Adds up a square for each cell into one for each group."""
        totals = np.bincount(self.groups, squares, len(self.group_sizes))
        return totals * (self.group_sizes / self.classes_present) ** 2

    def squares_of_shift(self, shift: float) -> np.ndarray:
        return self.by_group((shift / self.rows) ** 2 / self.classes_present[self.groups] ** 0.5)


class _BalancedAccuracy(Metric):
    """Its sums are the rows of each class, and then the hits in each class."""

    counts_classes: ClassVar[bool] = True

    def by_group(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        _, cell, rows = np.unique(groups * outputs.shape[1] + y, return_inverse=True, return_counts=True)
        return group_means(_hits(outputs, y), groups, count, 1.0 / rows[cell])

    def weighted_influences(
        self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        hits = _hits(outputs, y)
        cell = np.unique(groups * outputs.shape[1] + y, return_inverse=True)[1]
        shares = weights / np.bincount(cell, weights)[cell]
        deviations = hits - np.bincount(cell, shares * hits)[cell]
        return group_means(hits, groups, count, shares), shares * deviations / np.bincount(groups, shares)[groups]

    def sums_size(self, outputs: int) -> int:
        return 2 * outputs

    def sums(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        classes = outputs.shape[1]
        return np.concatenate([np.bincount(y, None, classes), np.bincount(y, _hits(outputs, y), classes)])

    def from_sums(self, sums: np.ndarray, rows: int) -> float | None:
        sizes, hits = np.rint(sums).reshape(2, -1)
        return float(np.mean(hits[sizes > 0] / sizes[sizes > 0])) if sizes.max() > 0 else None

    def counts_among(self, sums: np.ndarray) -> np.ndarray:
        return sums

    def are_possible(self, sums: np.ndarray, rows: float, loss_sum: float) -> bool:
        sizes, hits = sums.reshape(2, -1)
        return bool(sizes.sum() == rows and (hits <= sizes).all())

    @property
    def sensitivity(self) -> float:
        return math.sqrt(2)

    def capped_sums(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.sums(outputs, y)

    def repaired_sums(self, noisy: np.ndarray, rows: float) -> np.ndarray:
        sizes, hits = np.rint(noisy).clip(0).reshape(2, -1)
        return np.concatenate([sizes, np.minimum(hits, sizes)])

    def contributions(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        classes = outputs.shape[1]
        hits = _hits(outputs, y)
        cells, cell, rows = np.unique(groups * classes + y, return_inverse=True, return_counts=True)
        classes_present = np.bincount(cells // classes, minlength=count)
        deviations = hits - (np.bincount(cell, hits) / rows)[cell]
        influences = deviations / np.sqrt(rows * np.maximum(rows - 1, 1))[cell] / classes_present[groups]
        return contributions_of(self.by_group(outputs, y, groups, count), influences, groups)

    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        return _ClassCells(y, groups, count, outputs.shape[1], positive_only=False).squares_of_shift(_IMAGINARY_RECALL)


class _AUC(SiteMetric):
    weighted_influences = staticmethod(ranking.auc)

    def score(self, outputs: np.ndarray, y: np.ndarray) -> float | None:
        return ranking.pooled_auc(outputs, y)

    def influences(
        self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return ranking.auc(outputs, y, groups, count)

    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        cells = _ClassCells(y, groups, count, outputs.shape[1], positive_only=outputs.shape[1] == 2)
        outside = np.maximum(cells.group_sizes[cells.groups] - cells.rows, 1)
        return cells.by_group(IMAGINARY_PLACEMENT**2 * (1 / cells.rows**2 + 1 / outside**2))


class _AveragePrecision(SiteMetric):
    weighted_influences = staticmethod(ranking.average_precision)

    def influences(
        self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return ranking.average_precision(outputs, y, groups, count)

    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        cells = _ClassCells(y, groups, count, outputs.shape[1], positive_only=outputs.shape[1] == 2)
        return cells.squares_of_shift(_IMAGINARY_PRECISION)


class _F1(SiteMetric):
    def influences(
        self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.weighted_influences(outputs, y, groups, count, np.ones(len(y)))

    def weighted_influences(
        self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        classes = outputs.shape[1]
        predicted = outputs.argmax(axis=1)
        mentioned = np.concatenate([groups * classes + y, groups * classes + predicted])
        cells, cell = np.unique(mentioned, return_inverse=True)
        of_truth, of_prediction = cell.reshape(2, -1)
        owners = cells // classes
        hits = predicted == y
        is_counted = np.bincount(of_truth, minlength=len(cells)) > 0
        if classes == 2:
            is_counted &= cells % classes == 1
        mentions = np.bincount(cell, np.tile(weights, 2))
        scores = 2 * np.bincount(of_truth, weights * hits, len(cells)) / mentions
        shares = is_counted / mentions / np.maximum(np.bincount(owners, is_counted, count), 1)[owners]
        influences = (2 * hits - scores[of_truth]) * shares[of_truth] - (scores * shares)[of_prediction]
        return group_means(scores, owners, count, is_counted), weights * influences

    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        cells = _ClassCells(y, groups, count, outputs.shape[1], positive_only=outputs.shape[1] == 2)
        return cells.squares_of_shift(_IMAGINARY_RECALL)


ACCURACY = MeanMetric(
    "accuracy",
    "accuracy",
    "the share of rows predicted correctly",
    _hits,
    higher_is_better=True,
    is_share=True,
    is_percent=True,
    decimals=1,
    is_binary=True,
    cap=1.0,
)
BALANCED_ACCURACY = _BalancedAccuracy(
    "balanced_accuracy",
    "balanced accuracy",
    "the share predicted correctly within each class, averaged so that rare classes count as much as others",
    higher_is_better=True,
    is_share=True,
    is_percent=True,
    decimals=1,
)
AUC = _AUC(
    "auc",
    "AUC",
    "how often a row of a class is ranked above a row outside it; 0.5 is guessing and 1 is perfect",
    higher_is_better=True,
    is_share=True,
    sees_only_order=True,
    decimals=3,
)
# Under row-level privacy a row counts down to a probability of 2%.
LOG_LOSS = _LogLoss(
    "log_loss", "log loss", "how little probability the true class was given", _log_losses, decimals=3, cap=4.0
)
BRIER = _Brier(
    "brier", "Brier score", "the squared error of the predicted probabilities", _brier_scores, decimals=4, cap=2.0
)
F1 = _F1(
    "f1",
    "F1",
    "the harmonic mean of precision and recall, for the second of two classes or averaged over more",
    higher_is_better=True,
    is_share=True,
    decimals=3,
)
AVERAGE_PRECISION = _AveragePrecision(
    "average_precision",
    "average precision",
    "the share of a class among the rows ranked as high as one of its own, for the second of two classes or "
    "averaged over more; guessing gives the class's share",
    higher_is_better=True,
    is_share=True,
    sees_only_order=True,
    decimals=3,
)
