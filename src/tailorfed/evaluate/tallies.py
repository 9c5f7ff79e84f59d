"""Scores as vectors that add up across a team's members, so that rows are scored together without leaving their sites.

A tally holds the rows, how many of them have unusable outputs, the sum of their losses, and then the metric's own part:

    accuracy            the hits
    balanced accuracy   the rows of each class, then its hits
    AUC                 a histogram of scores (see `histograms`)
    MAE                 the sum of absolute errors

Errors are summed in standardized units, so that the size of a sum does not depend on the target's.
"""

from __future__ import annotations

import math

import numpy as np

from tailorfed.data.schema import Schema
from tailorfed.evaluate.histograms import histogram_auc, histogram_shape, score_histogram
from tailorfed.evaluate.metrics import loss_metric, row_values

ROWS, UNUSABLE, LOSS, OWN_PART = range(4)
MOST_ROWS = 1e12
LARGEST_OUTPUT = float(np.finfo(np.float32).max)
LARGEST_SUM = 1e100  # above what such outputs can reach, and far from overflow

_LOSS_WORDS = "the number of rows, how many got no finite prediction, and the sum of their"
_DESCRIPTIONS = {
    "accuracy": f"{_LOSS_WORDS} log losses; how many were predicted correctly",
    "balanced_accuracy": f"{_LOSS_WORDS} log losses; for each class, its rows and how many were predicted correctly",
    "auc": f"{_LOSS_WORDS} log losses; for each class, how many rows inside and outside it fall in each of up to 256 "
    "bands of the model's score (with few rows, that shows a row's rough score and class, though not which row it is)",
    "log_loss": f"{_LOSS_WORDS} log losses",
    "rmse": f"{_LOSS_WORDS} squared errors",
    "mae": f"{_LOSS_WORDS} squared errors; the sum of their absolute errors",
}


def describe_tally(metric: str) -> str:
    """What the numbers are, as a phrase for someone deciding whether to send them."""
    return _DESCRIPTIONS[metric]


def tally_size(metric: str, schema: Schema) -> int:
    if metric == "auc":
        return OWN_PART + math.prod(histogram_shape(schema.outputs))
    return OWN_PART + {"accuracy": 1, "balanced_accuracy": 2 * schema.outputs, "mae": 1}.get(metric, 0)


def tally(metric: str, outputs: np.ndarray, y: np.ndarray, schema: Schema) -> np.ndarray:
    """Always finite. Outputs that are not are counted, and leave the total without a score, as in `pooled`."""
    values = np.zeros(tally_size(metric, schema))
    values[ROWS] = len(y)
    if len(y) == 0:
        return values
    usable = np.abs(outputs) <= LARGEST_OUTPUT
    if not usable.all():
        values[UNUSABLE] = len(y) - usable.reshape(len(y), -1).all(axis=1).sum()
        return values
    schema = standardized(schema)
    values[LOSS] = row_values(loss_metric(schema.task), outputs, y, schema).sum()
    if metric == "auc":
        values[OWN_PART:] = score_histogram(outputs, y).ravel()
    elif metric == "balanced_accuracy":
        hits = row_values(metric, outputs, y, schema)
        values[OWN_PART:] = np.concatenate([np.bincount(y, weights, schema.outputs) for weights in (None, hits)])
    elif metric in ("accuracy", "mae"):
        values[OWN_PART] = row_values(metric, outputs, y, schema).sum()
    return values


def tally_scores(metric: str, total: np.ndarray, schema: Schema) -> tuple[float | None, float | None]:
    """The metric and the loss of all the rows whose tallies were added into `total`, in the user's units."""
    rows = round(float(total[ROWS]))
    if rows <= 0 or round(float(total[UNUSABLE])):
        return None, None
    loss = max(float(total[LOSS]), 0.0) / rows
    if schema.task == "regression":
        loss = math.sqrt(loss) * schema.target_scale
    if metric == "mae":
        return float(total[OWN_PART]) / rows * schema.target_scale, loss
    counts = np.rint(total[OWN_PART:])  # a sum in fixed point may be a hair off
    if metric == "accuracy":
        return float(counts[0]) / rows, loss
    if metric == "balanced_accuracy":
        sizes, hits = counts.reshape(2, -1)
        return float(np.mean(hits[sizes > 0] / sizes[sizes > 0])), loss
    if metric == "auc":
        return histogram_auc(counts.reshape(histogram_shape(schema.outputs))), loss
    return loss, loss


def check_tally(metric: str, values: np.ndarray, schema: Schema) -> None:
    """Raises ValueError unless some rows could have given `values`. A sum of tallies passes too."""
    size = tally_size(metric, schema)
    values = np.asarray(values)
    if values.shape != (size,) or values.dtype.kind not in "fiu":
        raise ValueError(f"A tally of {metric} is {size} numbers, not {values.dtype} of shape {values.shape}.")
    values = values.astype(np.float64)
    if not ((values >= 0) & (values <= LARGEST_SUM)).all():
        raise ValueError("A tally holds a number that is negative, too large or not finite.")
    counts = values[:LOSS] if metric == "mae" else np.delete(values, LOSS)
    if (counts != np.rint(counts)).any() or counts.max() > min(values[ROWS], MOST_ROWS):
        raise ValueError("A tally holds a count that is not whole, or is more than the rows there can be.")
    if not _adds_up(metric, values, schema):
        raise ValueError(f"The numbers in a tally of {metric} contradict each other.")


def standardized(schema: Schema) -> Schema:
    """Makes `row_values` leave errors in the model's own units."""
    return schema.model_copy(update={"target_scale": 1.0}) if schema.task == "regression" else schema


def _adds_up(metric: str, values: np.ndarray, schema: Schema) -> bool:
    rows, own = values[ROWS], values[OWN_PART:]
    if rows == 0:
        return not values.any()
    if values[UNUSABLE]:
        return True  # the rest is never read
    if metric == "balanced_accuracy":
        sizes, hits = own.reshape(2, -1)
        return bool(sizes.sum() == rows and (hits <= sizes).all())
    if metric == "auc":
        sides = own.reshape(histogram_shape(schema.outputs)).sum(axis=2)
        return bool((sides.sum(axis=1) == rows).all() and (schema.outputs == 2 or sides[:, 1].sum() == rows))
    if metric == "mae":  # never above the RMSE, but for rounding
        return bool(own[0] / rows <= 1.001 * math.sqrt(values[LOSS] / rows) + 0.001)
    return True
