"""Scores as vectors that add up across clients, so that rows are scored together without leaving their sites.

A tally holds the number of rows, how many of them have unusable outputs, the sum of their losses, and then the metric's
own sums, unless the metric is the loss. Sums are in the units of the encoded target, so their size does not depend on
the size of the user's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tailorfed.data.schema import Schema
from tailorfed.evaluate.metrics import unit_of
from tailorfed.tasks import Metric

ROWS = 0
UNUSABLE = 1
LOSS = 2
METRIC_SUMS = 3  # where the metric's own sums begin
MOST_ROWS = 1e12
LARGEST_OUTPUT = float(np.finfo(np.float32).max)
LARGEST_SUM = 1e100  # far from overflow


@dataclass(frozen=True)
class Tallier:
    """Makes tallies, as the `score` of a request to evaluate. It can be pickled.

    Rows that one process holds are tallied together, which is cheap and makes a metric such as AUC exact for them.

    Args:
        metric: The name of one of the task's metrics.
        schema: The run's schema.
    """

    metric: str
    schema: Schema

    def __call__(self, outputs: np.ndarray, y: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
        return tally(self.metric, outputs, y, self.schema)


def tally_size(metric: str, schema: Schema) -> int:
    """Returns the length of a tally."""
    return _size(_beside_loss(metric, schema), schema)


def tally(metric: str, outputs: np.ndarray, y: np.ndarray, schema: Schema) -> np.ndarray:
    """Returns the tally of some rows. It is always finite: wild outputs are counted, and leave the total unscored.

    Args:
        metric: The name of one of the task's metrics.
        outputs: A model's outputs, [rows, outputs].
        y: The encoded targets.
        schema: The run's schema.

    Examples:
        >>> schema = Schema(task="regression", target="cost", target_scale=10, input_shape=(1,))
        >>> here = tally("mae", np.array([[1.0]]), np.array([0.0]), schema)
        >>> there = tally("mae", np.array([[7.0]]), np.array([0.0]), schema)
        >>> tally_scores("mae", here + there, schema)
        (40.0, 50.0)
    """
    other = _beside_loss(metric, schema)
    values = np.zeros(_size(other, schema))
    values[ROWS] = len(y)
    if len(y) == 0:
        return values
    usable = np.abs(outputs) <= LARGEST_OUTPUT
    if not usable.all():
        values[UNUSABLE] = len(y) - usable.reshape(len(y), -1).all(axis=1).sum()
        return values
    values[LOSS:METRIC_SUMS] = schema.task.loss_metric.sums(outputs, y)
    if other is not None:
        values[METRIC_SUMS:] = other.sums(outputs, y)
    if not np.abs(values).max() <= LARGEST_SUM:  # finite outputs can still overflow a loss, as exp() does
        values[LOSS:] = 0
        values[UNUSABLE] = len(y)
    return values


def tally_scores(metric: str, total: np.ndarray, schema: Schema) -> tuple[float | None, float | None]:
    """Returns the metric and the loss, in the user's units, of the rows whose tallies were added into `total`."""
    rows = round(float(total[ROWS]))
    if rows <= 0 or round(float(total[UNUSABLE])):
        return None, None
    loss = _score(schema.task.loss_metric, total[LOSS:METRIC_SUMS], rows, schema)
    other = _beside_loss(metric, schema)
    if other is None:
        return loss, loss
    return _score(other, total[METRIC_SUMS:], rows, schema), loss


def capped_tally(metric: str, outputs: np.ndarray, y: np.ndarray, schema: Schema) -> np.ndarray:
    """Returns a tally that one row changes by at most `tally_sensitivity`, for row-level privacy."""
    other = _beside_loss(metric, schema)
    values = np.zeros(_size(other, schema))
    if len(y) == 0:
        return values
    outputs = np.nan_to_num(outputs).clip(-LARGEST_OUTPUT, LARGEST_OUTPUT)
    values[ROWS] = len(y)
    values[LOSS:METRIC_SUMS] = schema.task.loss_metric.capped_sums(outputs, y)
    if other is not None:
        values[METRIC_SUMS:] = other.capped_sums(outputs, y)
    return values


def tally_sensitivity(metric: str, schema: Schema) -> float:
    """Returns the largest Euclidean distance by which adding or removing one row moves a `capped_tally`."""
    other = _beside_loss(metric, schema)
    return math.hypot(1, schema.task.loss_metric.sensitivity, 0 if other is None else other.sensitivity)


def repaired_tally(metric: str, noisy: np.ndarray, schema: Schema) -> np.ndarray:
    """Brings a total of capped tallies with noise on it back into the range that rows can give."""
    other = _beside_loss(metric, schema)
    values = np.zeros(_size(other, schema))
    rows = max(np.rint(noisy[ROWS]), 0)
    values[ROWS] = rows
    values[LOSS:METRIC_SUMS] = schema.task.loss_metric.repaired_sums(noisy[LOSS:METRIC_SUMS], rows)
    if other is not None:
        values[METRIC_SUMS:] = other.repaired_sums(noisy[METRIC_SUMS:], rows)
    return values


def check_tally(metric: str, values: np.ndarray, schema: Schema) -> None:
    """Raises ValueError unless some rows could have given `values`. A sum of tallies passes too."""
    other = _beside_loss(metric, schema)
    size = _size(other, schema)
    values = np.asarray(values)
    if values.shape != (size,) or values.dtype.kind not in "fiu":
        raise ValueError(f"A tally of {metric} is {size} numbers, not {values.dtype} of shape {values.shape}.")
    values = values.astype(np.float64)
    lowest = np.zeros(size)
    if schema.task.loss_metric.is_signed:
        lowest[LOSS] = -LARGEST_SUM
    if other is not None and other.is_signed:
        lowest[METRIC_SUMS:] = -LARGEST_SUM
    if not ((values >= lowest) & (values <= LARGEST_SUM)).all():
        raise ValueError("A tally holds a number that is negative, too large or not finite.")
    counts = values[:LOSS]
    if other is not None:
        counts = np.append(counts, other.counts_among(values[METRIC_SUMS:]))
    if (counts != np.rint(counts).clip(0)).any() or counts.max() > min(values[ROWS], MOST_ROWS):
        raise ValueError("A tally holds a count that is not whole, or is more than the rows there can be.")
    if not _is_consistent(other, values):
        raise ValueError(f"The numbers in a tally of {metric} contradict each other.")


def _beside_loss(metric: str, schema: Schema) -> Metric | None:
    """Returns the metric, or None if it is the loss, which every tally has anyway."""
    found = schema.task.metric(metric)
    return None if found.name == schema.task.loss_metric.name else found


def _size(other: Metric | None, schema: Schema) -> int:
    return METRIC_SUMS if other is None else METRIC_SUMS + other.sums_size(schema.outputs)


def _score(metric: Metric, sums: np.ndarray, rows: int, schema: Schema) -> float | None:
    score = metric.from_sums(sums, rows)
    return None if score is None else score * unit_of(metric, schema)


def _is_consistent(other: Metric | None, values: np.ndarray) -> bool:
    if values[ROWS] == 0:
        return not values.any()
    if other is None or values[UNUSABLE]:  # with unusable outputs, the rest is never read
        return True
    return other.are_possible(values[METRIC_SUMS:], values[ROWS], values[LOSS])
