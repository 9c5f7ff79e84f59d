"""AUC and average precision, from ranks: binary, or one class against the rest averaged over the classes present."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np


def class_scores(outputs: np.ndarray, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields, for each class to be ranked, every row's score for it, and which rows belong to it."""
    logits = np.array(outputs.T, dtype=np.float64, order="C")
    if len(logits) == 2:
        # Probabilities would round to 1 for confident rows and tie them.
        yield logits[1] - logits[0], y == 1
    elif len(y):
        logits -= logits.max(axis=0)
        logits -= np.log(np.exp(logits).sum(axis=0))
        for label in np.flatnonzero(np.bincount(y)):
            yield logits[label], y == label


def pooled_auc(outputs: np.ndarray, y: np.ndarray) -> float | None:
    """Returns the AUC of all rows together, or None with fewer than two classes."""
    areas = []
    for scores, positive in class_scores(outputs, y):
        inside = np.sort(scores[positive])
        outside = np.sort(scores[~positive])
        if len(inside) and len(outside):
            wins = (np.searchsorted(outside, inside, "left") + np.searchsorted(outside, inside, "right")).sum() / 2
            areas.append(wins / (len(inside) * len(outside)))
    return float(np.mean(areas)) if areas else None


def auc(
    outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each group's score (NaN with fewer than two classes), and DeLong's part of each row in its error.

    Here and below, a row counts as many times as its weight says, which is at least 1.
    """
    weights = np.ones(len(y)) if weights is None else weights
    totals = np.zeros(count)
    ranked = np.zeros(count)
    influence = np.zeros(len(y))
    for scores, positive in class_scores(outputs, y):
        inside, outside = (np.bincount(groups[rows], weights[rows], count) for rows in (positive, ~positive))
        defined = (inside > 0) & (outside > 0)
        placed = placements(scores, positive, groups, count, weights)
        of_class = np.bincount(groups[positive], (weights * placed)[positive], count) / np.maximum(inside, 1)
        alike = np.where(positive, inside[groups], outside[groups])
        deviations = weights * (placed - of_class[groups]) / np.sqrt(alike * np.maximum(alike - weights, weights))
        influence += np.where(defined[groups], deviations, 0)
        totals += of_class
        ranked += defined
    means = np.divide(totals, ranked, out=np.full(count, np.nan), where=ranked > 0)
    return means, influence / np.maximum(ranked, 1)[groups]


def placements(
    scores: np.ndarray, positive: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Returns DeLong's placements: the share of its group's opposite rows that each row is correctly ordered against.

    Ties count half. A row with no opposite rows gets 0.
    """
    ranks = np.unique(scores, return_inverse=True)[1]
    keys, tie = np.unique(groups * len(scores) + ranks, return_inverse=True)

    def lower_in_group(counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        theirs = None if weights is None else weights[counted]
        per_tie = np.bincount(tie[counted], theirs, len(keys))
        per_group = np.bincount(groups[counted], theirs, count)
        lower = (per_tie.cumsum() - per_tie / 2)[tie] - (per_group.cumsum() - per_group)[groups]
        return lower, per_group[groups]

    negatives_below, negatives = lower_in_group(~positive)
    positives_below, positives = lower_in_group(positive)
    return np.where(
        positive, negatives_below / np.maximum(negatives, 1), (positives - positives_below) / np.maximum(positives, 1)
    )


def average_precision(
    outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each group's score (NaN with fewer than two classes), and how much of its error each row accounts for."""
    weights = np.ones(len(y)) if weights is None else weights
    totals = np.zeros(count)
    ranked = np.zeros(count)
    influence = np.zeros(len(y))
    for scores, positive in class_scores(outputs, y):
        inside = np.bincount(groups[positive], weights[positive], count)
        defined = (inside > 0) & (np.bincount(groups[~positive], minlength=count) > 0)
        shares = defined / np.maximum(inside, 1)
        precision, on_others = _precisions(scores, positive, groups, count, weights)
        of_class = np.bincount(groups, weights * precision * positive, count) * shares
        influence += weights * (positive * (precision - of_class[groups]) + on_others) * shares[groups]
        totals += of_class
        ranked += defined
    means = np.divide(totals, ranked, out=np.full(count, np.nan), where=ranked > 0)
    return means, influence / np.maximum(ranked, 1)[groups]


def _precisions(
    scores: np.ndarray, positive: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the precision with each row's score as the threshold, and what the row adds to the positive rows'."""
    ranks = np.unique(scores, return_inverse=True)[1]
    keys, tie = np.unique(groups * len(scores) + ranks, return_inverse=True)
    owners = keys // max(len(scores), 1)

    def up_to(values: np.ndarray) -> np.ndarray:
        per_group = np.bincount(owners, values, count)
        return values.cumsum() - (per_group.cumsum() - per_group)[owners]

    def from_on(values: np.ndarray) -> np.ndarray:
        return np.bincount(owners, values, count)[owners] - up_to(values) + values

    hits = np.bincount(tie, weights * positive, len(keys))
    called = from_on(np.bincount(tie, weights, len(keys)))
    precision = from_on(hits) / called
    return precision[tie], positive * up_to(hits / called)[tie] - up_to(hits * precision / called)[tie]
