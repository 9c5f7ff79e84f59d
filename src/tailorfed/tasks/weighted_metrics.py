"""Metrics in which each row counts by its weight. The weights are the last column of `y`, and are above 0."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import numpy as np

from tailorfed.tasks.metric import MeanMetric, Metric, SiteMetric, group_means

Unweighted = Callable[[np.ndarray], np.ndarray]  # from `y` to the targets without their weights
_MOST_WEIGHT = 4.0  # times the mean, that a row counts for under row-level privacy


def weighted_metric(metric: Metric, unweighted: Unweighted) -> Metric | None:
    """Returns the metric with weights, or None if it cannot take any."""
    if isinstance(metric, MeanMetric):
        of_rows = partial(_row_values, metric, unweighted)
        settings = _settings(metric, MeanMetric, of_rows=of_rows, is_binary=False)
        return _WeightedMean(**settings, plain=metric, unweighted=unweighted)
    if hasattr(metric, "weighted_influences"):
        return _WeightedRanks(**_settings(metric, Metric), plain=metric, unweighted=unweighted)
    return None


def weighted_loss(metric: MeanMetric, unweighted: Unweighted) -> MeanMetric:
    """Returns the mean of weight times value. It needs only one sum, and orders models as the weighted mean does."""
    name = f"weighted_{metric.name}"
    of_rows = partial(_weighted_values, metric, unweighted)
    return MeanMetric(**_settings(metric, MeanMetric, name=name, of_rows=of_rows, is_binary=False, is_share=False))


def _settings(metric: Metric, kind: type, **changes: Any) -> dict[str, Any]:
    return {setting.name: getattr(metric, setting.name) for setting in fields(kind)} | changes


def _row_values(metric: MeanMetric, unweighted: Unweighted, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return metric.row_values(outputs, unweighted(y))


def _weighted_values(metric: MeanMetric, unweighted: Unweighted, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return y[:, -1] * metric.row_values(outputs, unweighted(y))


@dataclass(frozen=True)
class _WeightedMean(MeanMetric):
    """Its sums are those of weight times value, and of the weights."""

    plain: MeanMetric = field(kw_only=True)
    unweighted: Unweighted = field(kw_only=True)

    def row_weights(self, y: np.ndarray) -> np.ndarray:
        return y[:, -1].astype(np.float64)

    def by_group(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        return self.of_mean(group_means(self.row_values(outputs, y), groups, count, self.row_weights(y)))

    def score(self, outputs: np.ndarray, y: np.ndarray) -> float | None:
        return self.from_sums(self.sums(outputs, y), len(y))

    def sums_size(self, outputs: int) -> int:
        return 2

    def sums(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        weights = self.row_weights(y)
        return np.array([weights @ self.row_values(outputs, y), weights.sum()])

    def from_sums(self, sums: np.ndarray, rows: int) -> float | None:
        if not sums[1] > 0:
            return None
        mean = float(sums[0] / sums[1])
        return float(self.of_mean(mean if self.is_signed else max(mean, 0.0)))

    def of_mean(self, mean: np.ndarray | float) -> np.ndarray:
        return self.plain.of_mean(mean)

    def contributions(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        """A score that is the size of a negative mean is the mean of the values' opposites."""
        values = self.row_values(outputs, y)
        means = group_means(values, groups, count, self.row_weights(y))
        return np.where((means * self.of_mean(means) < 0)[groups], -values, values)

    def are_possible(self, sums: np.ndarray, rows: float, loss_sum: float) -> bool:
        return not self.is_share or bool(sums[0] <= 1.001 * sums[1] + 0.001)

    @property
    def sensitivity(self) -> float:
        return _MOST_WEIGHT * math.hypot(self.cap, 1)

    def capped_sums(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        weights = self.row_weights(y).clip(0, _MOST_WEIGHT)
        values = np.nan_to_num(self.row_values(outputs, y), nan=self.cap).clip(self._floor, self.cap)
        return np.array([weights @ values, weights.sum()])

    def repaired_sums(self, noisy: np.ndarray, rows: float) -> np.ndarray:
        weight = float(noisy[1].clip(0, _MOST_WEIGHT * rows))
        return np.append(super().repaired_sums(noisy[:1], weight), weight)

    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        return self.plain.imaginary_squares(outputs, baseline, self.unweighted(y), groups, count)


@dataclass(frozen=True)
class _WeightedRanks(SiteMetric):
    plain: Any = field(kw_only=True)  # a metric that has `weighted_influences`
    unweighted: Unweighted = field(kw_only=True)

    def influences(
        self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        weights = y[:, -1].astype(np.float64)
        weights /= weights.min(initial=np.inf)  # like counts of rows, none of their sums lies between 0 and 1
        scores, influences = self.plain.weighted_influences(outputs, self.unweighted(y), groups, count, weights)
        return scores, influences

    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        return np.asarray(self.plain.imaginary_squares(outputs, baseline, self.unweighted(y), groups, count))
