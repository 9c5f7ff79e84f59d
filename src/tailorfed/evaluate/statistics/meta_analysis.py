"""A random-effects meta-analysis of the clients' scores."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, stdtrit

from tailorfed.evaluate.statistics.comparison import NORMAL_QUANTILE
from tailorfed.evaluate.statistics.gains import UPPER_QUANTILE
from tailorfed.tasks import Metric


class RandomEffects(NamedTuple):
    mean: float
    interval: list[float]
    new_client: list[float] | None  # needs three clients
    i_squared: float


def random_effects(effects: np.ndarray, variances: np.ndarray) -> RandomEffects:
    """Returns DerSimonian and Laird's mean of two or more effects.

    Its interval is Hartung and Knapp's, but never narrower than the variances alone allow.
    """
    count = len(effects)
    fixed = 1 / variances
    q = float(fixed @ (effects - np.average(effects, weights=fixed)) ** 2)
    between = max(q - (count - 1), 0) / (fixed.sum() - (fixed**2).sum() / fixed.sum())
    weights = 1 / (variances + between)
    mean = float(np.average(effects, weights=weights))
    variance = max(weights @ (effects - mean) ** 2 / (count - 1), 1) / weights.sum()
    reach = float(stdtrit(count - 1, UPPER_QUANTILE)) * math.sqrt(variance)
    new_client = None
    if count > 2:
        further = float(stdtrit(count - 2, UPPER_QUANTILE)) * math.sqrt(between + variance)
        new_client = [mean - further, mean + further]
    return RandomEffects(mean, [mean - reach, mean + reach], new_client, max(1 - (count - 1) / q, 0) if q else 0.0)


def of_scores(metric: Metric, scores: np.ndarray, intervals: np.ndarray) -> RandomEffects | None:
    """Returns the analysis of scores with 95% intervals, or None with fewer than two that have a width.

    Shares are combined as logits, and other positive scores as logarithms, so that no bound lies outside their range.
    """
    errors = np.abs(intervals - scores[:, None]).max(axis=1) / NORMAL_QUANTILE  # an end may be cut off at 0 or 1
    back: Callable[[float], float] = float
    with np.errstate(all="ignore"):
        if metric.is_share:
            scores = scores.clip(errors / 2, 1 - errors / 2)  # a perfect score has no logit
            errors = errors / (scores * (1 - scores))
            scores = logit(scores)
            back = expit
        elif not metric.is_signed:
            errors = np.log(intervals[:, 1] / scores) / NORMAL_QUANTILE
            scores = np.log(scores)
            back = np.exp
    is_usable = np.isfinite(scores + errors) & (errors > 0)
    if is_usable.sum() < 2:
        return None
    found = random_effects(scores[is_usable], errors[is_usable] ** 2)
    new_client = None if found.new_client is None else [float(back(end)) for end in found.new_client]
    return RandomEffects(
        float(back(found.mean)), [float(back(end)) for end in found.interval], new_client, found.i_squared
    )
