"""Scores as vectors that add up across a team's members, so that rows are scored together without leaving their sites.

A tally holds the rows, how many of them have unusable outputs, the sum of their losses, and then the metric's own part:

    accuracy            the hits
    balanced accuracy   the rows of each class, then its hits
    Brier score, MAE    the sum over the rows
    the others          the rows if the member has a score, then those rows times its score

So a team's AUC, average precision and F1 are means of its members' own, weighted by rows. Ranking one member's rows
against another's would need counts by band of the score, which describe single people where an outcome is rare.

Errors are summed in standardized units, so that the size of a sum does not depend on the target's.
"""

from __future__ import annotations

import math

import numpy as np

from tailorfed.data.schema import Schema
from tailorfed.evaluate.metrics import loss_metric, pooled, row_values

ROWS, UNUSABLE, LOSS, OWN_PART = range(4)
WITHIN_MEMBERS = ("auc", "average_precision", "f1")
MOST_ROWS = 1e12
LARGEST_OUTPUT = float(np.finfo(np.float32).max)
LARGEST_SUM = 1e100  # above what such outputs can reach, and far from overflow
LOSS_CAP = 4.0  # under row-level privacy: a probability of 2%, or an error of 2 standard deviations
_SUMMED = {"accuracy": 1.0, "brier": 2.0, "mae": math.sqrt(LOSS_CAP)}  # and the cap on a row's value


def tally_size(metric: str, schema: Schema) -> int:
    if metric == "balanced_accuracy":
        return OWN_PART + 2 * schema.outputs
    return OWN_PART + (2 if metric in WITHIN_MEMBERS else int(metric in _SUMMED))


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
    if metric in WITHIN_MEMBERS:
        if (score := pooled(metric, outputs, y, schema)) is not None:
            values[OWN_PART:] = len(y), len(y) * min(score, 1)
    elif metric == "balanced_accuracy":
        hits = row_values(metric, outputs, y, schema)
        values[OWN_PART:] = np.concatenate([np.bincount(y, weights, schema.outputs) for weights in (None, hits)])
    elif metric in _SUMMED:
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
    if metric in ("brier", "mae"):
        return max(float(total[OWN_PART]), 0.0) / rows * error_unit(schema), loss
    counts = np.rint(total[OWN_PART:])  # a sum in fixed point may be a hair off
    if metric == "accuracy":
        return float(counts[0]) / rows, loss
    if metric in WITHIN_MEMBERS:
        return (float(total[-1] / counts[0]) if counts[0] > 0 else None), loss
    if metric == "balanced_accuracy":
        sizes, hits = counts.reshape(2, -1)
        return (float(np.mean(hits[sizes > 0] / sizes[sizes > 0])) if sizes.max() > 0 else None), loss
    return loss, loss


def capped_tally(metric: str, outputs: np.ndarray, y: np.ndarray, schema: Schema) -> np.ndarray:
    """A tally that one row changes by at most `tally_sensitivity`. Of `WITHIN_MEMBERS` it has only the loss."""
    values = np.zeros(tally_size(metric, schema))
    if len(y) == 0:
        return values
    outputs = np.nan_to_num(outputs).clip(-LARGEST_OUTPUT, LARGEST_OUTPUT)
    schema = standardized(schema)
    values[ROWS] = len(y)
    values[LOSS] = row_values(loss_metric(schema.task), outputs, y, schema).clip(0, LOSS_CAP).sum()
    if metric in _SUMMED:
        values[OWN_PART] = row_values(metric, outputs, y, schema).clip(0, _SUMMED[metric]).sum()
    elif metric == "balanced_accuracy":
        values[OWN_PART:] = tally(metric, outputs, y, schema)[OWN_PART:]
    return values


def tally_sensitivity(metric: str, schema: Schema) -> float:
    """The most by which adding or removing one row moves a `capped_tally`, as a Euclidean distance."""
    return math.hypot(1, LOSS_CAP, math.sqrt(2) if metric == "balanced_accuracy" else _SUMMED.get(metric, 0))


def repaired_tally(metric: str, noisy: np.ndarray, schema: Schema) -> np.ndarray:
    """A total of capped tallies with noise on it, brought back into the range that rows can give."""
    values = np.zeros(tally_size(metric, schema))
    rows = values[ROWS] = max(np.rint(noisy[ROWS]), 0)
    values[LOSS] = np.clip(noisy[LOSS], 0, LOSS_CAP * rows)
    if metric in _SUMMED:
        values[OWN_PART] = np.clip(noisy[OWN_PART], 0, _SUMMED[metric] * rows)
    elif metric == "balanced_accuracy":
        sizes, hits = np.rint(noisy[OWN_PART:]).clip(0).reshape(2, -1)
        values[OWN_PART:] = np.concatenate([sizes, np.minimum(hits, sizes)])
    return values


def check_tally(metric: str, values: np.ndarray, schema: Schema) -> None:
    """Raises ValueError unless some rows could have given `values`. A sum of tallies passes too."""
    size = tally_size(metric, schema)
    values = np.asarray(values)
    if values.shape != (size,) or values.dtype.kind not in "fiu":
        raise ValueError(f"A tally of {metric} is {size} numbers, not {values.dtype} of shape {values.shape}.")
    values = values.astype(np.float64)
    if not ((values >= 0) & (values <= LARGEST_SUM)).all():
        raise ValueError("A tally holds a number that is negative, too large or not finite.")
    counts = np.delete(values, [LOSS, size - 1] if metric in ("brier", "mae", *WITHIN_MEMBERS) else LOSS)
    if (counts != np.rint(counts)).any() or counts.max() > min(values[ROWS], MOST_ROWS):
        raise ValueError("A tally holds a count that is not whole, or is more than the rows there can be.")
    if not _adds_up(metric, values, schema):
        raise ValueError(f"The numbers in a tally of {metric} contradict each other.")


def standardized(schema: Schema) -> Schema:
    """Makes `row_values` leave errors in the model's own units."""
    return schema.model_copy(update={"target_scale": 1.0}) if schema.task == "regression" else schema


def error_unit(schema: Schema) -> float:
    """Turns a score of `standardized` errors into the user's units."""
    return schema.target_scale if schema.task == "regression" else 1.0


def _adds_up(metric: str, values: np.ndarray, schema: Schema) -> bool:
    rows = values[ROWS]
    own = values[OWN_PART:]
    if rows == 0:
        return not values.any()
    if values[UNUSABLE]:
        return True  # the rest is never read
    if metric == "balanced_accuracy":
        sizes, hits = own.reshape(2, -1)
        return bool(sizes.sum() == rows and (hits <= sizes).all())
    if metric in WITHIN_MEMBERS:
        return bool(own[1] <= own[0])
    if metric == "brier":
        return bool(own[0] <= 2.001 * rows)
    if metric == "mae":  # never above the RMSE, but for rounding
        return bool(own[0] / rows <= 1.001 * math.sqrt(values[LOSS] / rows) + 0.001)
    return True
