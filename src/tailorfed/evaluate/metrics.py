"""Scores of predictions, over all rows or for every client at once.

`outputs` are logits [rows, classes] or standardized predictions [rows, 1]. Scores are in the user's units.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from tailorfed.data.schema import Schema, Task
from tailorfed.errors import InputError, did_you_mean
from tailorfed.tasks.ranking import auc_by_group, average_precision, pooled_auc

COMMON_SHARE = 0.8  # where one class has so many of the rows, accuracy cannot see the others
FEW_CLASSES, RARE_SHARE = 5, 0.05  # nor, among a few classes, one with so few
MEANS = ("accuracy", "log_loss", "brier", "rmse", "mae")  # of `row_values`; RMSE is the root of one
RANKINGS = ("auc", "average_precision")  # these see only the order of the predictions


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
        Metric("brier", "Brier score", "classification", False, "the squared error of the predicted probabilities"),
        Metric(
            "f1",
            "F1",
            "classification",
            True,
            "the harmonic mean of precision and recall, for the second of two classes or averaged over more",
        ),
        Metric(
            "average_precision",
            "average precision",
            "classification",
            True,
            "the share of a class among the rows ranked as high as one of its own, for the second of two classes or "
            "averaged over more; guessing gives the class's share",
        ),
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


def has_rare_outcome(class_rows: np.ndarray) -> bool:
    """From the number of rows of each class."""
    shares = class_rows[class_rows > 0] / max(class_rows.sum(), 1)
    if len(shares) == 0:
        return False
    return bool(shares.max() >= COMMON_SHARE or (len(shares) <= FEW_CLASSES and shares.min() < RARE_SHARE))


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
    """The score of all rows together; None with no rows, outputs that are not finite, or too few classes for it."""
    if len(y) == 0 or not np.isfinite(outputs).all():
        return None
    if metric == "auc":
        return pooled_auc(outputs, y)
    if metric not in MEANS:
        score = float(by_group(metric, outputs, y, schema, np.zeros(len(y), np.int64), 1)[0])
        return None if np.isnan(score) else score
    mean = row_values(metric, outputs, y, schema).mean()
    return float(np.sqrt(mean) if metric == "rmse" else mean)


def by_group(
    metric: str, outputs: np.ndarray, y: np.ndarray, schema: Schema, groups: np.ndarray, count: int
) -> np.ndarray:
    """The score of each of `count` groups, where row i is in `groups[i]`; NaN where it is undefined."""
    if metric == "auc":
        return auc_by_group(outputs, y, groups, count)
    if metric == "average_precision":
        return average_precision(outputs, y, groups, count)[0]
    if metric == "f1":
        return f1(outputs, y, groups, count)[0]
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
    if metric == "brier":
        return brier_by_class(outputs)[np.arange(len(y)), y]
    errors = (outputs.reshape(-1).astype(np.float64) - y.reshape(-1)) * schema.target_scale
    return errors**2 if metric == "rmse" else np.abs(errors)


def brier_by_class(outputs: np.ndarray) -> np.ndarray:
    """Each row's Brier score if each class were the true one. With two classes it is that of one probability."""
    shares = softmax(outputs.astype(np.float64), axis=1)
    scores = np.maximum((shares**2).sum(axis=1, keepdims=True) - 2 * shares + 1, 0)
    return scores / 2 if outputs.shape[1] == 2 else scores


def f1(outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each group's score (NaN without a row of a class that counts), and each row's part in its error."""
    classes = outputs.shape[1]
    predicted = outputs.argmax(axis=1)
    cells, cell = np.unique(np.concatenate([groups * classes + y, groups * classes + predicted]), return_inverse=True)
    of_truth, of_prediction = cell.reshape(2, -1)
    owners = cells // classes
    hits = predicted == y
    counts = np.bincount(of_truth, minlength=len(cells)) > 0
    if classes == 2:
        counts &= cells % classes == 1
    mentions = np.bincount(cell)
    scores = 2 * np.bincount(of_truth, hits, len(cells)) / mentions
    weights = counts / mentions / np.maximum(np.bincount(owners, counts, count), 1)[owners]
    influence = (2 * hits - scores[of_truth]) * weights[of_truth] - (scores * weights)[of_prediction]
    return group_means(scores, owners, count, counts), influence


def class_balancing_weights(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Row weights that sum to 1 within each class of each group."""
    _, cell, sizes = np.unique(groups * (y.max(initial=0) + 1) + y, return_inverse=True, return_counts=True)
    return 1.0 / sizes[cell]


def group_means(values: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray | None = None) -> np.ndarray:
    """NaN for a group without rows."""
    totals = np.bincount(groups, values if weights is None else values * weights, count)
    sizes = np.bincount(groups, weights, count)
    return np.divide(totals, sizes, out=np.full(count, np.nan), where=sizes > 0)
