"""Turns the features of rows into the sums that are sent."""

from __future__ import annotations

import numpy as np

from tailorfed.diagnosis.messages import Contrast, GroupSums, Persistence, Scales, Shape

_SKETCHES = 40


def group_sums(features: np.ndarray, group: np.ndarray, groups: int) -> GroupSums:
    """Returns the rows of each group, and the sums of their features."""
    belongs = (np.arange(groups)[:, None] == group).astype(features.dtype)
    return GroupSums(np.bincount(group, minlength=groups), (belongs @ features).astype(np.float64))


def contrast(
    features: np.ndarray, belongs: np.ndarray, chances: np.ndarray, peers: np.ndarray, estimated: bool
) -> Contrast:
    """Returns how each unit's features depart from what they would be if all units were alike.

    `belongs` and `chances` are [rows, units]. Chances are `estimated`, or exact shares of each row's `peers`.
    """
    surprise = (belongs - chances).astype(np.float32)
    doubt = (chances * (1 - chances)).astype(np.float32)
    squares = features**2 * (peers / np.maximum(peers - 1, 1)).astype(np.float32)
    variance = doubt.T @ squares
    seen = (surprise**2).T @ squares if estimated else variance
    return Contrast(surprise.T @ features, variance, seen, *(each.sum(axis=0) for each in (belongs, chances, doubt)))


def shape(features: np.ndarray, rng: np.random.Generator) -> Shape:
    """Returns sums that describe the features' tails and correlations."""
    squares = features**2
    powers = [squares.sum(axis=0), *(np.einsum("ij,ij->j", squares, other) for other in (features, squares))]
    signs = rng.integers(2, size=(_SKETCHES, len(features))).astype(np.float32) * 2 - 1
    return Shape(np.array(powers, dtype=np.float64), signs @ features)


def persistence(features: np.ndarray, scales: Scales) -> Persistence:
    """Returns sums that describe how much rows resemble their neighbours. The rows are in time order."""
    rows = len(features)
    centred = features - features.mean(axis=0)
    spread = _summed_squares(centred)

    def step(series: np.ndarray, lag: int) -> np.ndarray:
        if len(series) <= lag:
            return spread
        return _summed_squares(series[lag:] - series[:-lag]) * len(series) / (2 * (len(series) - lag))

    length = max(2, rows // (4 * scales.batches))
    short = centred[: rows // length * length].reshape(-1, length, centred.shape[1]).sum(axis=1)
    batches = group_sums(centred, np.arange(rows) * scales.batches // rows, scales.batches).sums.astype(np.float32)
    return Persistence(rows, spread, step(centred, 1), step(centred, scales.lag), step(short, 1), batches)


def _summed_squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", values, values).astype(np.float64)
