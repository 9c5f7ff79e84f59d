"""Each client's chance of gain, from a normal hierarchical model over the clients.

    measured gain_i ~ N(true gain_i + luck, variance_i);   true gain_i ~ N(mean, spread^2);   mean ~ N(0, size^2)

`spread` and `size` are unknown, and averaged over. So few clients, or clients that differ much, borrow little from each
other. `luck` is what all clients share when they are tested on the same days. A client may also be an exception, of
which the others say nothing. All that the model needs of the other clients is sums, which a team can hide.

Gains are in the task's proper score, such as the Brier score, which is far less noisy than accuracy. Each is
divided by the spread of one row's gain, so that neither the size of a client's target nor the likeness of its two
models sets its weight.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax, logit, logsumexp, ndtr, softmax

from tailorfed.evaluate.people import PERIODS, Sample
from tailorfed.evaluate.statistics.comparison import compare
from tailorfed.tasks import Task

LIKELY = 0.9  # a chance from which a client is said to be likely to gain
_EXCEPTIONS = 0.03  # their share of the clients, before anything is measured
_SPREADS = np.geomspace(2e-3, 2, 20)
_SIZES = np.geomspace(1e-2, 1, 9)[:, None]
# Sizes are even in their logarithm, which doubts a small gain. The spread is about as large as the size, give or take
# a few times, which doubts that all clients are alike.
_LOG_PRIOR = log_softmax(-(np.log(_SPREADS / _SIZES) ** 2) / 2, axis=1)
_CHUNK = 2048  # clients at a time, to bound memory
_BY_SPREAD = 3 * len(_SPREADS)
SUMS_SIZE = _BY_SPREAD + PERIODS + 3


class Measured(NamedTuple):
    """Each client's measured gain, with its uncertainty."""

    gain: np.ndarray
    variance: np.ndarray  # NaN with too few people, and 0 for equal models
    by_period: np.ndarray  # [clients, PERIODS]: each period's part in the gain's error; zeros for rows in no order


def measured_gains(outputs: np.ndarray, baseline: np.ndarray, sample: Sample, task: Task) -> Measured:
    """Returns each client's gain over the baseline in the task's proper score."""
    ours = outputs.astype(np.float64)
    theirs = baseline.astype(np.float64)
    row_variance = task.gain_variances(ours, theirs, sample.y, sample.groups, sample.count)
    return Measured(*compare(task.proper_metric, outputs, baseline, sample).effects(row_variance))


def gain_sums(measured: Measured) -> np.ndarray:
    """Returns `SUMS_SIZE` numbers that add up across clients, and hold all that the model needs of them."""
    by_spread = [part.sum(axis=0) for part in _terms(measured.gain, measured.variance)]
    timed = (measured.variance > 0) & measured.by_period.any(axis=1)
    weights = 1 / np.sqrt(measured.variance[timed] + _SPREADS[0] ** 2)
    errors = measured.by_period[timed] * weights[:, None]
    return np.concatenate([*by_spread, errors.sum(axis=0), [(errors**2).sum(), weights.sum(), weights @ weights]])


def _terms(gain: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Returns what each client adds to the likelihood, as [3, clients, spreads]. It is zero without a measurement."""
    gain = gain[:, None]
    variance = variance[:, None]
    weights = 1 / (variance + _SPREADS**2)
    return np.where(variance > 0, [weights, weights * gain, weights * gain**2 - np.log(weights)], 0)


def _shared_luck(sums: np.ndarray) -> float:
    """Returns the variance of the shared luck, from how far the clients' errors go together from period to period."""
    errors = sums[_BY_SPREAD:-3]
    squares, weights, weights_squared = sums[-3:]
    pairs = weights**2 - weights_squared
    if pairs <= 1e-6 * weights**2:
        return 0.0
    return max((errors @ errors - squares) / pairs * PERIODS / (PERIODS - 1), 0.0)


@np.errstate(all="ignore")  # sums from a team may be absurd
def chances(measured: Measured, sums: np.ndarray) -> np.ndarray:
    """Returns each client's chance of gain. `sums` must include these clients'.

    A client with too few people gets the chance of any client, or NaN if none is known.
    """
    found = np.full(len(measured.gain), np.nan)
    if (sums[: len(_SPREADS)] > 0).all():
        for start in range(0, len(found), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            found[chunk] = _chances(measured.gain[chunk], measured.variance[chunk], sums)
    return np.where(measured.variance == 0, 0.5, found.clip(0, 1))


def _chances(gain: np.ndarray, variance: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Updates the prior that the other clients give by each client's gain. Arrays are [clients, sizes, spreads]."""
    weight, weighted, misfit = (sums[:_BY_SPREAD].reshape(3, 1, -1) - _terms(gain, variance))[:, :, None]
    luck = _shared_luck(sums)
    level_variance = _SIZES**2 + luck  # the level is the mean and the luck together
    precision = weight.clip(0) + 1 / level_variance
    level = weighted / precision
    log_prior = _LOG_PRIOR + (weighted * level - misfit - np.log(precision * level_variance)) / 2

    is_measured = variance > 0
    gain = np.where(is_measured, gain, 0)[:, None, None]
    variance = np.where(is_measured, variance, 1e6)[:, None, None]
    lucky = luck / level_variance
    mean = (1 - lucky) * level
    mean_variance = (1 - lucky) ** 2 / precision + lucky * _SIZES**2
    usual, usual_fit = _updated(
        log_prior,
        mean=mean,
        prior_variance=mean_variance + _SPREADS**2,
        surprise=gain - level,
        surprise_variance=1 / precision + _SPREADS**2 + variance,
        covariance=(1 - lucky) / precision + _SPREADS**2,
    )
    exception, exception_fit = _updated(
        np.zeros((1, *_SIZES.shape)),
        mean=np.zeros(1),
        prior_variance=_SIZES**2,
        surprise=gain,
        surprise_variance=_SIZES**2 + variance,
        covariance=_SIZES**2,
    )
    is_exception = expit(logit(_EXCEPTIONS) + exception_fit - usual_fit)
    return is_exception * exception + (1 - is_exception) * usual


def _updated(
    log_prior: np.ndarray,
    *,
    mean: np.ndarray,
    prior_variance: np.ndarray,
    surprise: np.ndarray,
    surprise_variance: np.ndarray,
    covariance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns, under a mixture of normal priors, the chance of a true gain and the measured one's log likelihood."""
    grid = (1, 2)
    log_joint = log_softmax(log_prior, axis=grid) - (surprise**2 / surprise_variance + np.log(surprise_variance)) / 2
    slope = covariance / surprise_variance
    error = np.sqrt(np.maximum(prior_variance - slope * covariance, 1e-30))
    positive = ndtr((mean + slope * surprise) / error)
    return (softmax(log_joint, axis=grid) * positive).sum(axis=grid), logsumexp(log_joint, axis=grid)


def answer(chance: float | None) -> str:
    """Returns whether a gain is "likely", "unlikely" or "open"."""
    if chance is None or round(max(chance, 1 - chance), 9) < LIKELY:
        return "open"
    return "likely" if chance > 0.5 else "unlikely"


def in_percent(chance: float) -> int:
    """Rounds a chance to a whole percentage towards 50, so that rounding never changes its `answer`."""
    return 50 + math.trunc(round(100 * chance - 50, 6))


def evidence_sums(measured: Measured) -> np.ndarray:
    """Returns two numbers that add up across clients, for `overall_chance`."""
    known = measured.variance > 0
    return np.array([(measured.gain[known] / np.sqrt(measured.variance[known])).sum(), known.sum()])


def overall_chance(evidence: np.ndarray) -> float | None:
    """Returns the chance that the clients gain on the whole, with each counted once (Stouffer's method)."""
    return float(ndtr(evidence[0] / np.sqrt(evidence[1]))) if evidence[1] > 0.5 else None
