"""Computes statistics of all clients' values from a few numbers that each client could send."""

from __future__ import annotations

import numpy as np


def client_moments(values: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each client's count, mean and sum of squares about that mean."""
    counts = np.bincount(owners, minlength=1)
    means = np.bincount(owners, weights=values, minlength=1) / np.maximum(counts, 1)
    return counts, means, np.bincount(owners, weights=(values - means[owners]) ** 2, minlength=1)


def pooled(counts: np.ndarray, means: np.ndarray, squares: np.ndarray) -> tuple[float, float]:
    """Returns the mean and standard deviation of all clients' values, from their `client_moments`."""
    mean = (counts * means).sum() / counts.sum()
    return float(mean), float(np.sqrt((squares + counts * (means - mean) ** 2).sum() / counts.sum()))


def mean_and_scale(values: np.ndarray, owners: np.ndarray) -> tuple[float, float]:
    return pooled(*client_moments(values, owners))
