"""Exact scores of rows that are at hand, in the user's units. `tallies` gives the same scores from sums."""

from __future__ import annotations

import numpy as np

from tailorfed.data.schema import Schema
from tailorfed.tasks import Metric


def unit_of(metric: Metric, schema: Schema) -> float:
    """Returns the factor that brings the metric's scores into the user's units."""
    return schema.task.unit(schema) ** metric.unit_power if metric.has_unit else 1.0


def pooled(metric: str, outputs: np.ndarray, y: np.ndarray, schema: Schema) -> float | None:
    """Returns the score of all rows together. It is None without rows, with wild outputs, or where it is undefined."""
    if len(y) == 0 or not np.isfinite(outputs).all():
        return None
    found = schema.task.metric(metric)
    score = found.score(outputs, y)
    return None if score is None else score * unit_of(found, schema)


def by_group(
    metric: str, outputs: np.ndarray, y: np.ndarray, schema: Schema, groups: np.ndarray, count: int
) -> np.ndarray:
    """Returns the score of each of `count` groups, where row i is in `groups[i]`. It is NaN where it is undefined."""
    found = schema.task.metric(metric)
    return found.by_group(outputs, y, groups, count) * unit_of(found, schema)
