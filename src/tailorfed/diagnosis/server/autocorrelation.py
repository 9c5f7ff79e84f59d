"""Estimates how much the variance of a sum grows when neighbours in time resemble each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import chdtri

from tailorfed.diagnosis.messages import Persistence, total

_TINY = 1e-12
_JUMPS = 1 / 8  # the largest differences between batches may be the very changes that are looked for
_BATCH_ERROR = 2.0  # the relative standard error of `_batch_variance`, times the root of the batches
_MODEL_ERROR = 0.4  # what remains however many clients there are, as neither estimate fits every series
_MOST_GROWTH = 3.0
_SHORT_MEMORY = 20  # rows
_LEAST_UNSHARED = 0.25


@dataclass(frozen=True)
class Inflation:
    """Factors on the variance that independent rows would give."""

    by_client: np.ndarray  # [clients, features]
    common: np.ndarray  # [features]: a further factor for a sum over clients, which may share their ups and downs
    unshared: np.ndarray  # [features]: one for a difference between clients, in which those cancel
    within: np.ndarray  # [features]: the variance within a client, which is all that they apply to


def inflation(replies: Sequence[Persistence], lag: int, memory: float) -> Inflation:
    """Returns the larger of two estimates: an autoregression's, which sees far, and batch means', which assume less.

    Rows are taken to resemble each other over at most the share `memory` of a history.
    """
    pooled = total(replies)
    spread = pooled.spread + _TINY
    longest = max(_SHORT_MEMORY, memory * max(reply.rows for reply in replies))
    batches = total(_batch_variance(reply.batches) for reply in replies)
    one_error = _BATCH_ERROR / np.sqrt(len(pooled.batches))
    common = _beyond_noise(_batch_variance(pooled.batches) / (batches + _TINY), one_error)
    apart = total(_batch_variance(reply.batches - pooled.batches * reply.rows / pooled.rows) for reply in replies)
    concentration = sum(reply.rows**2 for reply in replies) / pooled.rows**2
    unshared = np.where(common > 1, np.clip(apart / (batches * (1 - concentration) + _TINY), _LEAST_UNSHARED, 1), 1)
    error = one_error * np.sqrt(np.minimum(common * concentration, 1))

    # Where longer batches still vary more than shorter ones, the longest have not caught it all. Jumps do that too,
    # but leave the shortest batches as they are.
    early_growth = pooled.short_batches / (pooled.next_step + _TINY)
    growth = np.clip(np.minimum(batches / (pooled.short_batches + _TINY), early_growth**3), 1, _MOST_GROWTH)
    by_batches = _beyond_noise(batches / spread, error)
    by_batches = np.where(by_batches > 1, by_batches * growth, 1)
    factor = np.maximum(by_batches, _autoregressive(pooled, lag, longest, 0.0))
    factor *= 1 + 2 * np.maximum(error, _MODEL_ERROR) * (1 - 1 / factor)  # the estimate is itself uncertain
    by_client = [np.maximum(factor, _autoregressive(reply, lag, longest, 4 / np.sqrt(reply.rows))) for reply in replies]
    most = [[max(2 * reply.rows, _SHORT_MEMORY)] for reply in replies]  # a history is worth about one row, at least
    return Inflation(np.minimum(by_client, most), common, unshared, pooled.spread / max(1, pooled.rows - len(replies)))


def _beyond_noise(ratio: np.ndarray, error: np.ndarray | float) -> np.ndarray:
    return np.where(ratio > 1 + 2 * error, ratio, 1.0)


def _batch_variance(batches: np.ndarray) -> np.ndarray:
    """Returns the variance of the batches' total from differences between neighbours, which a trend hardly moves."""
    squares = np.sort(np.diff(batches, axis=0) ** 2, axis=0)[: -int(_JUMPS * len(batches))]
    return len(batches) * squares.sum(axis=0, dtype=np.float64) / (2 * _sum_of_least(len(squares), len(batches) - 1))


@cache
def _sum_of_least(kept: int, count: int) -> float:
    """Returns the expected sum of the `kept` least of `count` squared standard normal numbers."""
    return float(chdtri(1, 1 - (np.arange(kept) + 0.5) / count).sum())


def _autoregressive(reply: Persistence, lag: int, longest: float, slack: float) -> np.ndarray:
    """Returns the factor of an AR(1) series, whose long step has (1 - r^lag) / (1 - r) times the short's variance."""
    correlations = 1 - np.geomspace(1, 1 / longest, 64)
    ratios = (1 - correlations**lag) / (1 - correlations)
    gap = np.interp(reply.long_step / (reply.next_step + _TINY) / (1 + slack), ratios, 1 - correlations)
    long_run = reply.next_step * (2 - gap) / gap**2
    return np.where(gap < 1, np.maximum(long_run / (reply.spread + _TINY), 1), 1)
