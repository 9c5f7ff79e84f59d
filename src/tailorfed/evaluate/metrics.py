"""Scores of predictions, over all rows or for every client at once.

`outputs` are logits [rows, classes] or standardized predictions [rows, 1]. Scores are in the user's units.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tailorfed.data.schema import Schema, Task
from tailorfed.errors import InputError, did_you_mean
from tailorfed.evaluate.ranking import auc_by_group, pooled_auc


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    task: Task
    higher_is_better: bool
    meaning: str

    @property
    def sign(self) -> int:
        """Turns a difference of scores into a gain."""
        return 1 if self.higher_is_better else -1


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "accuracy", "classification", True, "the share of rows predicted correctly"),
        Metric(
            "balanced_accuracy",
            "balanced accuracy",
            "classification",
            True,
            "the share predicted correctly within each class, averaged so that rare classes count as much as others",
        ),
        Metric(
            "auc",
            "AUC",
            "classification",
            True,
            "how often a row of a class is ranked above a row outside it; 0.5 is guessing and 1 is perfect",
        ),
        Metric("log_loss", "log loss", "classification", False, "how little probability the true class was given"),
        Metric(
            "rmse",
            "RMSE",
            "regression",
            False,
            "the typical error in the target's units, with large misses weighing most",
        ),
        Metric("mae", "MAE", "regression", False, "the average error in the target's units"),
    )
}


def metrics_for(task: Task) -> list[str]:
    return [name for name, metric in METRICS.items() if metric.task == task]


def loss_metric(task: Task) -> str:
    return "log_loss" if task == "classification" else "rmse"


def choose_metric(name: str | None, task: Task) -> str:
    """The name in `METRICS` that the user meant, or the task's default."""
    fitting = metrics_for(task)
    if name is None:
        return fitting[0]
    spelled = "_".join(name.casefold().replace("-", " ").split())
    if spelled not in METRICS:
        raise InputError(f"There is no metric {name!r}. {did_you_mean(spelled, fitting)}")
    if spelled not in fitting:
        other = METRICS[spelled].task
        raise InputError(
            f"The metric {name!r} is for {other}, and this task is {task}. "
            f"Choose from {', '.join(fitting)}, or pass --task {other}."
        )
    return spelled


def pooled(metric: str, outputs: np.ndarray, y: np.ndarray, schema: Schema) -> float | None:
    """The score of all rows together; None with no rows, outputs that are not finite, or one class only for AUC."""
    if len(y) == 0 or not np.isfinite(outputs).all():
        return None
    if metric == "auc":
        return pooled_auc(outputs, y)
    if metric == "balanced_accuracy":
        return float(by_group(metric, outputs, y, schema, np.zeros(len(y), np.int64), 1)[0])
    mean = row_values(metric, outputs, y, schema).mean()
    return float(np.sqrt(mean) if metric == "rmse" else mean)


def by_group(
    metric: str, outputs: np.ndarray, y: np.ndarray, schema: Schema, groups: np.ndarray, count: int
) -> np.ndarray:
    """The score of each of `count` groups, where row i is in `groups[i]`; NaN where it is undefined."""
    if metric == "auc":
        return auc_by_group(outputs, y, groups, count)
    values = row_values(metric, outputs, y, schema)
    if metric == "balanced_accuracy":
        return group_means(values, groups, count, class_balancing_weights(y, groups))
    means = group_means(values, groups, count)
    return np.sqrt(means) if metric == "rmse" else means


def row_values(metric: str, outputs: np.ndarray, y: np.ndarray, schema: Schema) -> np.ndarray:
    """What a metric averages: hits, negative log probabilities, or squared or absolute errors."""
    if metric in ("accuracy", "balanced_accuracy"):
        return (outputs.argmax(axis=1) == y).astype(np.float64)
    if metric == "log_loss":
        # Classes first: numpy reduces over a short last axis several times more slowly.
        logits = np.array(outputs.T, dtype=np.float64, order="C")
        logits -= logits.max(axis=0)
        of_truth = logits[y, np.arange(len(y))]
        return np.log(np.exp(logits, out=logits).sum(axis=0)) - of_truth
    errors = (outputs.reshape(-1).astype(np.float64) - y.reshape(-1)) * schema.target_scale
    return errors**2 if metric == "rmse" else np.abs(errors)


def class_balancing_weights(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Row weights that sum to 1 within each class of each group."""
    _, cell, sizes = np.unique(groups * (y.max(initial=0) + 1) + y, return_inverse=True, return_counts=True)
    return 1.0 / sizes[cell]


def group_means(values: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray | None = None) -> np.ndarray:
    """NaN for a group without rows."""
    totals = np.bincount(groups, values if weights is None else values * weights, count)
    sizes = np.bincount(groups, weights, count)
    return np.divide(totals, sizes, out=np.full(count, np.nan), where=sizes > 0)
