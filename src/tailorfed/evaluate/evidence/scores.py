"""An interval for the score in every metric. The results have one only for the run's own."""

from __future__ import annotations

import math

import numpy as np

from tailorfed.data.schema import Schema
from tailorfed.evaluate.metrics import unit_of
from tailorfed.evaluate.people import PERIODS, Sample
from tailorfed.evaluate.results.evidence import Estimate
from tailorfed.evaluate.statistics import comparison
from tailorfed.evaluate.statistics.comparison import Comparison
from tailorfed.tasks import Metric

TIMELESS_SIZE = comparison.SIZE - 3 * PERIODS  # of a comparison without its periods, which may hold only a few people
_MOST_OUTPUTS = 12  # each is ranked again for an AUC


def metrics_with_intervals(schema: Schema) -> list[Metric]:
    """Returns the task's metrics, but for those that count each class, however rare."""
    return [metric for metric in schema.task.metrics if not metric.counts_classes and schema.outputs <= _MOST_OUTPUTS]


def metric_sums(schema: Schema, outputs: np.ndarray, sample: Sample) -> np.ndarray:
    """Returns a comparison of the outputs with themselves for each of `metrics_with_intervals`."""
    metrics = metrics_with_intervals(schema)
    sums = np.zeros((len(metrics), comparison.SIZE))
    for number, metric in enumerate(metrics if len(outputs) else ()):
        sums[number] = comparison.compare(metric, outputs, outputs, sample).vector()
    return sums


def metric_estimates(sums: np.ndarray, schema: Schema) -> dict[str, Estimate]:
    """Returns the scores that have an interval, by metric."""
    estimates = {
        metric.name: score_of(as_comparison(metric, vector), unit_of(metric, schema))
        for metric, vector in zip(metrics_with_intervals(schema), sums, strict=True)
    }
    return {name: estimate for name, estimate in estimates.items() if estimate and estimate.interval}


def as_comparison(metric: Metric, vector: np.ndarray) -> Comparison:
    """Returns the comparison of a vector that may lack the periods."""
    return Comparison.from_vector(metric, np.pad(vector, (0, comparison.SIZE - len(vector))))


def score_of(compared: Comparison, unit: float) -> Estimate | None:
    return first_estimate(compared.scores(unit), *compared.score_intervals(unit))


def first_estimate(values: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> Estimate | None:
    value, low, high = (float(array[0]) for array in (values, lows, highs))
    if not math.isfinite(value):
        return None
    return Estimate(value=value, interval=[low, high] if math.isfinite(low + high) else None)
