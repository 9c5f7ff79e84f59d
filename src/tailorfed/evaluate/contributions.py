"""What each row contributes to a score, so that every metric can be treated as a mean over rows.

A small test set easily misses the rows on which two models disagree, and a textbook interval then shrinks to nothing.
So every interval also counts two imaginary people, one in favour of each model. They fade as real people come.
"""

from __future__ import annotations

import numpy as np
from scipy.special import log_softmax, softmax

from tailorfed.data.schema import Schema
from tailorfed.evaluate.metrics import MEANS, brier_by_class, by_group, f1, group_means, row_values
from tailorfed.evaluate.people import Sample
from tailorfed.tasks.ranking import average_precision, class_scores, placements

# How far an imaginary row's placement differs between the models. Set by the coverage simulation in the tests.
IMAGINARY_PLACEMENT = 0.35
_IMAGINARY_SHIFT = {"balanced_accuracy": 0.8, "f1": 0.8, "average_precision": 0.6}


def contributions(metric: str, outputs: np.ndarray, sample: Sample, schema: Schema) -> np.ndarray:
    """Values whose mean in a group is its score (the square, for RMSE), and whose spread gives the score's error.

    They are NaN in a group that has no score.
    """
    y = sample.y
    groups = sample.groups
    count = sample.count
    if metric in MEANS:
        return row_values(metric, outputs, y, schema)
    if metric in ("f1", "average_precision"):
        scores, influence = (f1 if metric == "f1" else average_precision)(outputs, y, groups, count)
    else:
        scores = by_group(metric, outputs, y, schema, groups, count)
        influence = _auc_influence(outputs, sample) if metric == "auc" else _recall_influence(outputs, sample)
    sizes = np.bincount(groups, minlength=count)[groups]
    return scores[groups] + np.sqrt(sizes * (sizes - 1.0)) * influence


def imaginary_squares(metric: str, outputs: np.ndarray, baseline: np.ndarray, sample: Sample) -> np.ndarray:
    """For each group, the square of the gain that an imaginary row contributes."""
    if metric == "accuracy":
        return np.ones(sample.count)
    if metric not in MEANS:
        return _imaginary_by_class(metric, sample, outputs.shape[1])
    ours = outputs.astype(np.float64)
    theirs = baseline.astype(np.float64)
    if metric in ("rmse", "mae"):  # two errors differ by no more than the two predictions do
        squares = (ours - theirs).reshape(-1) ** 2
    else:  # the row might have had either of its two likeliest classes
        losses = brier_by_class if metric == "brier" else lambda logits: log_softmax(logits, axis=1)
        likeliest = np.argsort(softmax(ours, axis=1) + softmax(theirs, axis=1), axis=1)[:, -2:]
        squares = (np.take_along_axis(losses(ours) - losses(theirs), likeliest, axis=1) ** 2).max(axis=1)
    return group_means(squares, sample.groups, sample.count)


def _imaginary_by_class(metric: str, sample: Sample, classes: int) -> np.ndarray:
    """A row weighs the more, the rarer its class is."""
    sizes = np.bincount(sample.groups, minlength=sample.count)
    cells, inside = np.unique(sample.groups * classes + sample.y, return_counts=True)
    if classes == 2 and metric != "balanced_accuracy":
        cells, inside = cells[cells % 2 == 1], inside[cells % 2 == 1]
    owners = cells // classes
    present = np.maximum(np.bincount(owners, minlength=sample.count), 1)
    if metric == "auc":
        squares = IMAGINARY_PLACEMENT**2 * (1 / inside**2 + 1 / np.maximum(sizes[owners] - inside, 1) ** 2)
    else:
        squares = (_IMAGINARY_SHIFT[metric] / inside) ** 2 / present[owners] ** 0.5
    return np.bincount(owners, squares, sample.count) * (sizes / present) ** 2


def _recall_influence(outputs: np.ndarray, sample: Sample) -> np.ndarray:
    classes = outputs.shape[1]
    hits = outputs.argmax(axis=1) == sample.y
    cells, cell, inside = np.unique(sample.groups * classes + sample.y, return_inverse=True, return_counts=True)
    present = np.bincount(cells // classes, minlength=sample.count)
    deviations = hits - (np.bincount(cell, hits) / inside)[cell]
    return deviations / np.sqrt(inside * np.maximum(inside - 1, 1))[cell] / present[sample.groups]


def _auc_influence(outputs: np.ndarray, sample: Sample) -> np.ndarray:
    """DeLong's, summed over the classes."""
    groups = sample.groups
    count = sample.count
    sizes = np.bincount(groups, minlength=count)
    influence = np.zeros(len(groups))
    ranked = np.zeros(count)
    for scores, positive in class_scores(outputs, sample.y):
        inside = np.bincount(groups[positive], minlength=count)
        defined = (inside > 0) & (inside < sizes)
        placed = placements(scores, positive, groups, count)
        placed -= group_means(placed[positive], groups[positive], count)[groups]
        alike = np.where(positive, inside[groups], (sizes - inside)[groups])
        influence += np.where(defined[groups], placed / np.sqrt(alike * np.maximum(alike - 1, 1)), 0)
        ranked += defined
    return influence / np.maximum(ranked, 1)[groups]
