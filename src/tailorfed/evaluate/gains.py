"""How much one method's predictions gain over another's on the same rows, with a 95% interval, for every client.

A small test set easily misses the rows on which two models disagree, and a textbook interval then shrinks to nothing.
So every interval here also counts two imaginary rows, one in favour of each model. They fade as real rows come.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from tailorfed.data.schema import Schema
from tailorfed.evaluate.metrics import METRICS, by_group, group_means, row_values
from tailorfed.evaluate.ranking import class_scores, placements

CONFIDENCE = 0.95
UPPER_QUANTILE = (1 + CONFIDENCE) / 2
FEWEST_ROWS = 5
FEWEST_FOR_INTERVAL = 5  # people
PROPORTIONS = ("accuracy", "balanced_accuracy")
VERDICTS = ("better", "worse", "within_noise", "too_few_rows")
NOT_REPORTED = "not_reported"  # in place of a verdict, for a member of a team
# How far an imaginary row's placement differs between the models. Set by the coverage simulation in the tests.
IMAGINARY_PLACEMENT = 0.35


@dataclass(frozen=True)
class Gains:
    """One entry per group, positive where the method is better; NaN where there is too little to go on."""

    gain: np.ndarray
    low: np.ndarray
    high: np.ndarray
    reported: np.ndarray | bool = True

    @property
    def verdicts(self) -> np.ndarray:
        cases = [self.low > 0, self.high < 0, np.isfinite(self.low)]
        return np.where(self.reported, np.select(cases, VERDICTS[:3], VERDICTS[3]), NOT_REPORTED)


def paired_gains(
    metric: str,
    outputs: np.ndarray,
    baseline: np.ndarray,
    y: np.ndarray,
    schema: Schema,
    groups: np.ndarray,
    count: int,
) -> Gains:
    """The gain of `outputs` over `baseline` in each of `count` groups, where row i is in `groups[i]`."""
    ours, theirs = (by_group(metric, side, y, schema, groups, count) for side in (outputs, baseline))
    gain = ours - theirs if METRICS[metric].higher_is_better else theirs - ours
    if metric in PROPORTIONS:
        changes = row_values(metric, outputs, y, schema) - row_values(metric, baseline, y, schema)
        strata = y if metric == "balanced_accuracy" else np.zeros_like(y)
        centre, variance = _adjusted_proportions(changes, strata, groups, count)
    else:
        centre, variance = gain, gain_variances(metric, outputs, baseline, y, schema, groups, count)
    return with_intervals(metric, gain, centre, variance, np.bincount(groups, minlength=count))


@np.errstate(divide="ignore", invalid="ignore")  # empty groups give NaN, as they should
def gain_variances(
    metric: str,
    outputs: np.ndarray,
    baseline: np.ndarray,
    y: np.ndarray,
    schema: Schema,
    groups: np.ndarray,
    count: int,
) -> np.ndarray:
    """For the metrics that are not `PROPORTIONS`."""
    sizes = np.bincount(groups, minlength=count)
    if metric == "auc":
        return np.add(*delong_variances(outputs, baseline, y, groups, sizes))
    return _jackknife_variance(metric, outputs, baseline, y, schema, groups, sizes)


def with_intervals(metric: str, gain: np.ndarray, centre: np.ndarray, variance: np.ndarray, sizes: np.ndarray) -> Gains:
    reach = (ndtri(UPPER_QUANTILE) if metric in PROPORTIONS else _t_quantiles(sizes - 1)) * np.sqrt(variance)
    limit = 1 if METRICS[metric].higher_is_better else np.inf  # those scores lie between 0 and 1
    low = np.minimum(centre - reach, gain).clip(-limit, limit)
    high = np.maximum(centre + reach, gain).clip(-limit, limit)
    enough = sizes >= FEWEST_ROWS
    return Gains(gain, np.where(enough, low, np.nan), np.where(enough, high, np.nan))


def _t_quantiles(freedom: np.ndarray) -> np.ndarray:
    distinct, which = np.unique(freedom, return_inverse=True)
    return stdtrit(np.maximum(distinct, 1), UPPER_QUANTILE)[which]


def _adjusted_proportions(
    changes: np.ndarray, strata: np.ndarray, groups: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    width = strata.max(initial=0) + 1
    cells, cell = np.unique(groups * width + strata, return_inverse=True)
    sizes, sums, squares = (np.bincount(cell, weights) for weights in (None, changes, changes**2))
    return adjusted_cells(sizes, sums, squares, cells // width, count)


@np.errstate(divide="ignore", invalid="ignore")
def adjusted_cells(
    sizes: np.ndarray, changes: np.ndarray, squares: np.ndarray, owner: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Bonett and Price's centre and variance for paired proportions. A group's strata share its imaginary rows."""
    present = np.bincount(owner, minlength=count)
    imaginary = 2 / present[owner]
    rows = sizes + imaginary
    mean = changes / rows
    variance = ((squares + imaginary) / rows - mean**2) / rows
    return np.bincount(owner, mean, count) / present, np.bincount(owner, variance, count) / present**2


def delong_variances(
    outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """DeLong's variance of a difference of AUCs, a row's influence summed over classes; and the imaginary rows'."""
    count = len(sizes)
    influence, imaginary, ranked = np.zeros(len(y)), np.zeros(count), np.zeros(count)
    for (ours, positive), (theirs, _) in zip(class_scores(outputs, y), class_scores(baseline, y), strict=True):
        inside = np.bincount(groups[positive], minlength=count)
        defined = (inside > 0) & (inside < sizes)
        change = placements(ours, positive, groups, count) - placements(theirs, positive, groups, count)
        change -= group_means(change[positive], groups[positive], count)[groups]
        alike = np.where(positive, inside[groups], (sizes - inside)[groups])
        influence += np.where(defined[groups], change / np.sqrt(alike * np.maximum(alike - 1, 1)), 0)
        imaginary += np.where(defined, 2 * IMAGINARY_PLACEMENT**2 * (1 / inside**2 + 1 / (sizes - inside) ** 2), 0)
        ranked += defined
    return np.bincount(groups, influence**2, count) / ranked**2, imaginary / ranked**2


def _jackknife_variance(
    metric: str,
    outputs: np.ndarray,
    baseline: np.ndarray,
    y: np.ndarray,
    schema: Schema,
    groups: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """For log loss and MAE this is the paired t-test's variance; for RMSE it also follows the square root."""
    count = len(sizes)

    def leaving_each_out(values: np.ndarray) -> np.ndarray:
        means = (np.bincount(groups, values, count)[groups] - values) / (sizes[groups] - 1)
        return np.sqrt(np.maximum(means, 0)) if metric == "rmse" else means

    ours, theirs = (row_values(metric, side, y, schema) for side in (outputs, baseline))
    gains = leaving_each_out(theirs) - leaving_each_out(ours)
    spread = np.bincount(groups, (gains - group_means(gains, groups, count)[groups]) ** 2, count)
    if metric == "log_loss":
        # Rare confident mistakes decide log loss, and only the whole federation has seen enough of them.
        imaginary = np.sum((ours - theirs) ** 2) / np.float64(len(y))
    else:
        # Two errors differ by no more than the two predictions do.
        apart = (outputs.reshape(-1).astype(np.float64) - baseline.reshape(-1)) * schema.target_scale
        imaginary = group_means(apart**2, groups, count)
    return spread * (sizes - 1) / sizes + 2 * imaginary / sizes**2
