"""Regression: one number for each row, learned by squared error on the standardized target."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tailorfed.errors import InputError
from tailorfed.tasks.effects import Effect, Response
from tailorfed.tasks.metric import MeanMetric, Metric, group_means
from tailorfed.tasks.task import TargetSummary, Task

if TYPE_CHECKING:
    from torch import Tensor


def _errors(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return outputs.reshape(-1).astype(np.float64) - y.reshape(-1)


def _squared_errors(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return _errors(outputs, y) ** 2


def _absolute_errors(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.abs(_errors(outputs, y))


class _Error(MeanMetric):
    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        """Two errors differ by no more than the two predictions do."""
        return group_means(_squared_errors(outputs, baseline), groups, count)


class _AbsoluteError(_Error):
    def are_possible(self, sums: np.ndarray, rows: float, loss_sum: float) -> bool:
        """The mean absolute error is never above the RMSE, but for rounding."""
        return bool(sums[0] / rows <= 1.001 * math.sqrt(loss_sum / rows) + 0.001)


# Under row-level privacy an error counts up to 2 standard deviations.
RMSE = _Error(
    "rmse",
    "RMSE",
    "the typical error in the target's units, with large misses weighing most",
    _squared_errors,
    has_unit=True,
    is_root=True,
    cap=4.0,
)
MAE = _AbsoluteError("mae", "MAE", "the average error in the target's units", _absolute_errors, has_unit=True, cap=2.0)


def _at_least(floor: float, metric: MeanMetric, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return metric.of_rows(np.maximum(outputs.astype(np.float64), floor), y)


class Regression(Task):
    """Predicts a number. The model learns it standardized, and predictions come back in the user's units.

    Where the target is never negative, a prediction below 0 counts as 0, also in the scores.
    """

    metrics = (RMSE, MAE)
    has_truth = True
    is_least_squares = True

    def for_target(self, target: TargetSummary | None) -> Task:
        if type(self) is not Regression:
            return self
        if target is None or not target.never_negative:
            return REGRESSION
        floor = -target.target_mean / target.target_scale
        task = Regression()
        task.metrics = (
            replace(RMSE, of_rows=partial(_at_least, floor, RMSE)),
            replace(MAE, of_rows=partial(_at_least, floor, MAE)),
        )
        return task

    def encode_targets(self, values: np.ndarray, target: TargetSummary) -> np.ndarray:
        with np.errstate(all="ignore"):
            y = ((values - target.target_mean) / target.target_scale).astype(np.float32)
        if not (np.isfinite(target.target_scale) and np.isfinite(y).all()):
            raise InputError(f"The values of the target {target.target!r} are too extreme to scale. Change its unit.")
        return y

    def decode_targets(self, y: np.ndarray, target: TargetSummary) -> np.ndarray:
        return y.reshape(-1).astype(np.float64) * target.target_scale + target.target_mean

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs.squeeze(1) - y).square()

    def gain_variances(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        """It assumes that errors are no larger where the two models disagree than elsewhere."""
        ours = _errors(outputs, y)
        theirs = _errors(baseline, y)
        return group_means((ours - theirs) ** 2, groups, count) * group_means((ours + theirs) ** 2, groups, count)

    def naive_outputs(self, y: np.ndarray, groups: np.ndarray, count: int, outputs: int) -> np.ndarray:
        return group_means(y.reshape(-1).astype(np.float64), groups, count)[:, None]

    def weighted_naive_outputs(
        self, y: np.ndarray, weights: np.ndarray, groups: np.ndarray, count: int, outputs: int
    ) -> np.ndarray:
        return group_means(y.reshape(-1).astype(np.float64), groups, count, weights)[:, None]

    def unit(self, target: TargetSummary) -> float:
        return target.target_scale

    def describe_naive(self, metric: Metric) -> str:
        return "mean"

    def describe_proper_metric(self) -> str:
        return "squared errors"

    def effects(self, target: TargetSummary) -> tuple[Effect, ...]:
        slope = Effect(
            "slope",
            repr(target.target),
            "identity",
            lambda outputs: outputs[:, 0] * target.target_scale,
            lambda y: Response(self.decode_targets(y, target)),
        )
        return (slope,)

    def decode(self, outputs: Tensor, target: TargetSummary) -> Tensor:
        values = outputs * target.target_scale + target.target_mean
        return values.clamp(min=0) if target.never_negative else values


REGRESSION: Task = Regression()
