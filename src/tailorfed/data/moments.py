"""Statistics of all clients' values, from a few numbers that each client could send."""

from __future__ import annotations

import numpy as np


def mean_and_scale(values: np.ndarray, owners: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation, from each client's count, mean and sum of squares about that mean."""
    counts = np.bincount(owners)
    means = np.bincount(owners, weights=values) / np.maximum(counts, 1)
    squares = np.bincount(owners, weights=(values - means[owners]) ** 2)
    mean = (counts * means).sum() / counts.sum()
    return float(mean), float(np.sqrt((squares + counts * (means - mean) ** 2).sum() / counts.sum()))
