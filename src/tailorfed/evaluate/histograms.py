"""AUC from counts that add up across members: how many rows of a class, and outside it, fall in each band of scores.

Rows in one band count as tied. So the error is at most half the share of opposite pairs that meet in a band, and far
less in practice, since about half of those pairs are in the right order.
"""

from __future__ import annotations

import numpy as np

MOST_BANDS = 256
FEWEST_BANDS = 32
BANDS_IN_ALL = 2048  # shared among the classes
# Bands are even in asinh(log odds / EVEN_WITHIN): narrow where a model is unsure, and wider as it grows confident.
EVEN_WITHIN = 0.5
WIDEST_ODDS = 64.0


def histogram_shape(classes: int) -> tuple[int, int, int]:
    """[classes ranked, outside or inside, bands]. Of two classes only the second is ranked."""
    return 1 if classes == 2 else classes, 2, min(max(BANDS_IN_ALL // classes, FEWEST_BANDS), MOST_BANDS)


def score_histogram(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    logits = np.array(outputs.T, dtype=np.float64, order="C")
    classes = len(logits)
    ranked, _, bands = shape = histogram_shape(classes)
    if classes == 2:
        odds = logits[1:] - logits[:1]
    else:
        logits -= logits.max(axis=0)
        weights = np.exp(logits)
        # Against the mean of the other classes, so that a model that knows nothing is at zero.
        others = (weights.sum(axis=0) - weights) / max(classes - 1, 1)
        odds = logits - np.log(np.maximum(others, np.finfo(float).tiny))
    place = np.arcsinh(odds / EVEN_WITHIN) / np.arcsinh(WIDEST_ODDS / EVEN_WITHIN)
    band = ((place + 1) * (bands / 2)).clip(0, bands - 1).astype(np.int64)
    inside = y == np.arange(classes - ranked, classes)[:, None]
    cells = (2 * np.arange(ranked)[:, None] + inside) * bands + band
    return np.bincount(cells.ravel(), minlength=2 * ranked * bands).reshape(shape).astype(np.float64)


def histogram_auc(histogram: np.ndarray) -> float | None:
    counts, placed = _placements(histogram)
    if len(counts) == 0:
        return None
    return float(np.mean((counts * placed)[:, 1].sum(axis=1) / counts[:, 1].sum(axis=1)))


def histogram_variance(histogram: np.ndarray) -> float:
    """DeLong's variance of that AUC, as if the classes were ranked independently; 0 where there is no AUC."""
    counts, placed = _placements(histogram)
    rows = counts.sum(axis=2, keepdims=True)
    deviations = placed - (counts * placed).sum(axis=2, keepdims=True) / rows
    return float((counts * deviations**2 / (rows * np.maximum(rows - 1, 1))).sum() / max(len(counts), 1) ** 2)


def ranked_sides(histogram: np.ndarray) -> np.ndarray:
    """The rows outside and inside each class that has both."""
    rows = histogram.sum(axis=2)
    return rows[(rows > 0).all(axis=1)]


def _placements(histogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the classes that can be ranked: their counts, and the share of the opposite rows below each band."""
    counts = histogram[(histogram.sum(axis=2) > 0).all(axis=1)]
    below = (counts.cumsum(axis=2) - counts / 2) / counts.sum(axis=2, keepdims=True)
    return counts, below[:, ::-1]
