"""Each client's chance of gain, from a normal hierarchical model over the clients.

    measured gain g_i ~ N(true gain_i, v_i);   true gain_i ~ N(mean, spread^2);   mean ~ N(0, size^2)

`spread` and `size` are unknown, and averaged over. So few clients, or clients that differ much, borrow little from each
other. All that the model needs of the clients is three sums for each spread, which a team can hide.

Gains are in a proper score, which is far less noisy than accuracy: the Brier score, or the log of the RMSE.
"""

from __future__ import annotations

import numpy as np
from scipy.special import log_softmax, ndtr, softmax

from tailorfed.data.schema import Schema
from tailorfed.evaluate.comparison import compare
from tailorfed.evaluate.metrics import brier_by_class, group_means
from tailorfed.evaluate.people import Sample

LIKELY = 0.9  # a chance from which a client is said to be likely to gain
_SPREADS = np.geomspace(2e-4, 2, 24)
_SIZES = np.geomspace(5e-4, 1, 10)[:, None]
# Sizes are even in their logarithm, which doubts a small gain. The spread is about as large as the size, give or take
# a few times, which doubts that all clients are alike.
_LOG_PRIOR = log_softmax(-(np.log(_SPREADS / _SIZES) ** 2) / 2, axis=1)
_CHUNK = 4096  # clients at a time, to bound memory
SUMS_SIZE = 3 * len(_SPREADS)


def measured_gains(outputs: np.ndarray, baseline: np.ndarray, sample: Sample, schema: Schema) -> np.ndarray:
    """[2, groups]: each gain and its variance. The variance is NaN with too few people, and 0 for equal models."""
    if schema.task == "regression":
        return np.array(compare("rmse", outputs, baseline, sample, schema).comparable_gains())
    gain, variance = compare("brier", outputs, baseline, sample, schema).comparable_gains()
    return np.array([gain, np.maximum(variance, _expected_variance(outputs, baseline, sample))])


def _expected_variance(outputs: np.ndarray, baseline: np.ndarray, sample: Sample) -> np.ndarray:
    """Of a gain in Brier score, if classes fell as the two models predict.

    A client that happens to see no rare outcome would otherwise seem sure that the lower predictions are better.
    """
    shares = (softmax(outputs.astype(np.float64), axis=1) + softmax(baseline.astype(np.float64), axis=1)) / 2
    gains = brier_by_class(baseline) - brier_by_class(outputs)
    of_rows = (shares * (gains - (shares * gains).sum(axis=1, keepdims=True)) ** 2).sum(axis=1)
    return group_means(of_rows, sample.groups, sample.count) / np.maximum(sample.people_by_group(), 1)


def gain_sums(measured: np.ndarray) -> np.ndarray:
    """`SUMS_SIZE` numbers that add up across clients."""
    gain, variance = measured[:, measured[1] > 0, None]
    weights = 1 / (variance + _SPREADS**2)
    return np.concatenate([part.sum(axis=0) for part in (weights, weights * gain, weights * gain**2 - np.log(weights))])


@np.errstate(all="ignore")  # sums from a team may be absurd
def chances(measured: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """`sums` include these clients'. One with too few people gets the chance of any client, or NaN if none is known."""
    weight, weighted, misfit = sums.reshape(3, -1)
    if not (weight > 0).all():
        return np.where(measured[1] == 0, 0.5, np.nan)
    precision = weight + 1 / _SIZES**2
    mean = weighted / precision
    posterior = softmax(_LOG_PRIOR + (weighted * mean - misfit - np.log(precision * _SIZES**2)) / 2)
    found = []
    for start in range(0, measured.shape[1], _CHUNK):
        gain, variance = measured[:, start : start + _CHUNK, None, None]
        borrowed = np.where(variance > 0, variance / (variance + _SPREADS**2), 1)
        centre = (1 - borrowed) * np.where(variance > 0, gain, 0) + borrowed * mean
        error = np.sqrt(borrowed * _SPREADS**2 + borrowed**2 / precision)
        found.append((posterior * ndtr(centre / error)).sum(axis=(1, 2)))
    return np.where(measured[1] == 0, 0.5, np.concatenate(found).clip(0, 1))


def evidence_sums(measured: np.ndarray) -> np.ndarray:
    """Two numbers that add up across clients, for `overall_chance`."""
    gain, variance = measured[:, measured[1] > 0]
    return np.array([(gain / np.sqrt(variance)).sum(), len(gain)])


def overall_chance(evidence: np.ndarray) -> float | None:
    """That the clients gain on the whole, each counted once (Stouffer's method)."""
    return float(ndtr(evidence[0] / np.sqrt(evidence[1]))) if evidence[1] > 0.5 else None
