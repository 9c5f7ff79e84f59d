"""Compares a method with a baseline on the same rows, by sums over people that add up across clients.

Each person has three numbers: their rows, what those rows contribute to the method's score, and how much more they
contribute to the baseline's. They are in the units of the encoded target.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from tailorfed.evaluate.people import PERIODS, Sample
from tailorfed.evaluate.statistics.gains import FEWEST_FOR_INTERVAL, UPPER_QUANTILE, Gains
from tailorfed.tasks import MeanMetric, Metric

NORMAL_QUANTILE = float(ndtri(UPPER_QUANTILE))
_PRIOR_PEOPLE = 10  # what an expected variance counts for
_SHAPES = ((), (), (3,), (3, 3), (PERIODS, 3))
SIZE = sum(int(np.prod(shape)) for shape in _SHAPES)


@dataclass(frozen=True)
class Comparison:
    """The sums from which gains and intervals follow. Every array has an entry for each group of rows."""

    metric: Metric
    people: np.ndarray
    imaginary: np.ndarray  # the square of an imaginary row's gain, times the rows
    totals: np.ndarray  # of the three numbers
    products: np.ndarray  # of each two of a person's three numbers, summed over people
    periods: np.ndarray  # the totals of each period; zeros where rows are in no order

    def vector(self, group: int = 0) -> np.ndarray:
        """Returns a group's sums as `SIZE` numbers. Those of its periods come last."""
        parts = self.people, self.imaginary, self.totals, self.products, self.periods
        return np.concatenate([part[group].ravel() for part in parts])

    @classmethod
    def from_vector(cls, metric: Metric, vector: np.ndarray) -> Comparison:
        """Returns the comparison of one group, from a `vector` or a total of them."""
        parts = np.split(vector, np.cumsum([int(np.prod(shape)) for shape in _SHAPES])[:-1])
        return cls(metric, *(part.reshape(1, *shape) for part, shape in zip(parts, _SHAPES, strict=True)))

    @np.errstate(all="ignore")  # too few rows give NaN, as they should
    def gains(self, unit: float = 1.0) -> Gains:
        """Returns each group's gain with its interval. `unit` brings them into the user's units."""
        ours, theirs = self._scores()
        gain = self.metric.sign * (ours - theirs)
        centre = gain
        imaginary = self._imaginary_variance()
        if self._is_root:
            slopes = [np.where(score > 0, 0.5 / score, 0) for score in (ours, theirs)]
            reach = self._reach(self._weights(slopes[1] - slopes[0], slopes[1]), imaginary)
        elif isinstance(self.metric, MeanMetric) and self.metric.is_binary and self.metric.higher_is_better:
            centre, reach = self._adjusted_proportions(gain)
        else:
            reach = self._reach(self._weights(0, 1), imaginary)
        limit = self._largest_score
        low = np.minimum(centre - reach, gain).clip(-limit, limit)
        high = np.maximum(centre + reach, gain).clip(-limit, limit)
        return Gains(gain * unit, self._if_enough(low) * unit, self._if_enough(high) * unit)

    @np.errstate(all="ignore")
    def scores(self, unit: float = 1.0) -> np.ndarray:
        """Returns the method's score in each group."""
        return self._scores()[0] * unit

    @np.errstate(all="ignore")
    def score_intervals(self, unit: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Returns the low and the high ends of the intervals of the method's score."""
        score = self._scores()[0]
        if self.metric.is_signed:
            reach = self._reach(self._weights(1, 0), self._imaginary_variance())
            return self._if_enough(score - reach) * unit, self._if_enough(score + reach) * unit
        if self.metric.higher_is_better:
            reach = self._reach(self._weights(1, 0), self._imaginary_variance())
            low = self._if_enough(score - reach).clip(0, self._largest_score)
            high = self._if_enough(score + reach).clip(0, self._largest_score)
            return low * unit, high * unit
        # Losses are skewed, so theirs is even in the logarithm.
        mean = self._means()[0]
        reach = self._reach(self._weights(np.where(mean > 0, 1 / mean, 0), 0), 2 / self._effective_people() ** 2)
        factor = self._if_enough(np.exp(reach / 2 if self._is_root else reach))
        return score / factor * unit, score * factor * unit

    @np.errstate(all="ignore")
    def effects(self, row_variance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the gains in the mean of the rows' values, their variances, and each period's part in their errors.

        The unit is the root of `row_variance`, which is expected of one row's gain. A few people tell little of a
        variance, so theirs is drawn towards that.
        """
        rows = self.totals[:, 0]
        people = self._effective_people()
        unit = np.sqrt(row_variance)
        weights = self._weights(0, 1 / unit)
        by_people = (people * self._scatter(weights) + _PRIOR_PEOPLE / people) / (people - 1 + _PRIOR_PEOPLE)
        by_periods = (self._reach_in_time(weights) / NORMAL_QUANTILE) ** 2
        variance = np.where(unit == 0, 0, np.fmax(np.maximum(by_people, 1 / rows), by_periods))
        effect = np.where(unit == 0, 0, self.totals[:, 2] / rows / unit)
        errors = np.nan_to_num(self._errors_by_period(weights))
        return -self.metric.sign * effect, self._if_enough(variance), -self.metric.sign * errors

    @property
    def _is_root(self) -> bool:
        return isinstance(self.metric, MeanMetric) and self.metric.is_root

    @property
    def _largest_score(self) -> float:
        return 1.0 if self.metric.is_share else np.inf

    def _means(self) -> tuple[np.ndarray, np.ndarray]:
        rows, ours, more = self.totals.T
        theirs = ours + more if self.metric.is_signed else np.maximum(ours + more, 0)
        return ours / rows, theirs / rows

    def _scores(self) -> tuple[np.ndarray, np.ndarray]:
        ours, theirs = self._means()
        return (np.sqrt(ours), np.sqrt(theirs)) if self._is_root else (ours, theirs)

    def _effective_people(self) -> np.ndarray:
        """Returns the effective number of people, which is lower where some have many more rows than others."""
        return self.totals[:, 0] ** 2 / self.products[:, 0, 0]

    def _imaginary_variance(self) -> np.ndarray:
        return 2 * self.imaginary / self.totals[:, 0] / self._effective_people() ** 2

    def _if_enough(self, values: np.ndarray) -> np.ndarray:
        return np.where((np.rint(self.people) >= FEWEST_FOR_INTERVAL) & np.isfinite(values), values, np.nan)

    def _weights(self, of_ours: np.ndarray | float, of_more: np.ndarray | float) -> np.ndarray:
        """Returns weights on a person's three numbers."""
        return np.stack(np.broadcast_arrays(np.zeros_like(self.people), of_ours, of_more), axis=1)

    def _reach(self, weights: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
        """Returns half the interval of a weighted sum of the two means: by people or by periods, whichever is wider."""
        people = self._effective_people()
        variance = self._scatter(weights) * people / (people - 1)
        return np.fmax(_t_quantiles(people - 1) * np.sqrt(variance + imaginary), self._reach_in_time(weights))

    def _scatter(self, weights: np.ndarray) -> np.ndarray:
        """Returns the sum of the squares of people's parts in the error of a mean."""
        centred = _centred(weights, self.totals)
        return np.einsum("gi,gij,gj->g", centred, self.products, centred).clip(0) / self.totals[:, 0] ** 2

    def _errors_by_period(self, weights: np.ndarray) -> np.ndarray:
        """Returns the periods' parts in the error of a mean, and NaN where rows are in no order."""
        totals = self.periods.sum(axis=1)
        return np.einsum("gpi,gi->gp", self.periods, _centred(weights, totals)) / totals[:, :1]

    def _reach_in_time(self, weights: np.ndarray) -> np.ndarray:
        periods = (self.periods[:, :, 0] > 0.5).sum(axis=1)
        variance = (self._errors_by_period(weights) ** 2).sum(axis=1) * periods / (periods - 1)
        return _t_quantiles(periods - 1) * np.sqrt(variance)

    def _adjusted_proportions(self, gain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns Bonett and Price's centre and reach for paired proportions, with people in place of rows."""
        people = self._effective_people()
        weights = self._weights(0, 1)
        centre = gain * people / (people + 2)
        squares = self._scatter(weights) * people**2 + people * gain**2
        variance = ((squares + 2) / (people + 2) - centre**2) / (people + 2)
        quantile = np.where(self.people < self.totals[:, 0] - 0.5, _t_quantiles(people - 1), NORMAL_QUANTILE)
        return centre, np.fmax(quantile * np.sqrt(variance), self._reach_in_time(weights))


def compare(metric: Metric, outputs: np.ndarray, baseline: np.ndarray, sample: Sample) -> Comparison:
    """Returns the sums that compare two sets of outputs. A group without a score gets zeros, and so adds nothing."""
    groups = sample.groups
    count = sample.count
    ours = metric.contributions(outputs, sample.y, groups, count)
    theirs = ours if baseline is outputs else metric.contributions(baseline, sample.y, groups, count)
    scored = ~np.isnan(ours)
    of_rows = np.where(scored, [np.ones(len(ours)), ours, theirs - ours], 0) * metric.row_weights(sample.y)
    of_people = np.array([np.bincount(sample.people, values) for values in of_rows])
    group_of = np.zeros(of_people.shape[1], np.int64)
    group_of[sample.people] = groups
    totals = _sums(groups, of_rows, count)
    products = _sums(group_of, (of_people[:, None] * of_people).reshape(9, -1), count).reshape(count, 3, 3)
    periods = np.zeros((count, PERIODS, 3))
    if sample.periods is not None:
        periods = _sums(groups * PERIODS + sample.periods, of_rows, count * PERIODS).reshape(periods.shape)
    imaginary = np.nan_to_num(metric.imaginary_squares(outputs, baseline, sample.y, groups, count)) * totals[:, 0]
    people = np.bincount(group_of, of_people[0] > 0, count).astype(np.float64)
    return Comparison(metric, people, imaginary, totals, products, periods)


def _sums(groups: np.ndarray, columns: np.ndarray, count: int) -> np.ndarray:
    return np.stack([np.bincount(groups, values, count) for values in columns], axis=1).astype(np.float64)


def _centred(weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Returns weights on the three numbers that give a deviation from the mean."""
    centred = weights.copy()
    centred[:, 0] = -(weights * totals).sum(axis=1) / totals[:, 0]
    return centred


def _t_quantiles(freedom: np.ndarray) -> np.ndarray:
    distinct, which = np.unique(np.nan_to_num(freedom).round(1).clip(1, 1e9), return_inverse=True)
    return stdtrit(distinct, UPPER_QUANTILE)[which]
