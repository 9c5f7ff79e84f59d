"""Classification: one of several classes for each row, learned by cross-entropy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tailorfed.tasks import class_metrics
from tailorfed.tasks.class_metrics import ACCURACY, AUC, BRIER, LOG_LOSS
from tailorfed.tasks.effects import Effect, Response
from tailorfed.tasks.metric import MeanMetric, Metric, group_means
from tailorfed.tasks.task import TargetSummary, Task

if TYPE_CHECKING:
    from torch import Tensor

_COMMON_SHARE = 0.8  # where one class has so many of the rows, accuracy cannot see the others
_FEW_CLASSES = 5
_RARE_SHARE = 0.05  # nor can it see, among a few classes, one with so few
_UNSEEN_ROWS = 0.5  # shared by the classes that a client has not seen, so that its log loss stays finite
_LEAST_PROBABILITY = 1e-12  # so that its logarithm is finite


class Classification(Task):
    """Predicts a class. The model gives a logit for each class, and predictions come with probabilities."""

    metrics = (
        ACCURACY,
        class_metrics.BALANCED_ACCURACY,
        AUC,
        LOG_LOSS,
        BRIER,
        class_metrics.F1,
        class_metrics.AVERAGE_PRECISION,
    )
    has_classes = True
    has_truth = True
    largest_lr = 0.15
    stable_step = 3.0
    gradient_clip = 0.0

    def outputs(self, target: TargetSummary) -> int:
        return len(target.classes)

    def encode_targets(self, values: np.ndarray, target: TargetSummary) -> np.ndarray:
        return values

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        from torch.nn import functional  # readers and reports use this module without PyTorch

        return functional.cross_entropy(outputs, y, reduction="none")

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=-1)

    def outputs_for(self, expected: Tensor) -> Tensor:
        return (expected + _LEAST_PROBABILITY).log()

    def truth(self, y: np.ndarray, outputs: int) -> np.ndarray:
        return y[:, None] == np.arange(outputs)

    @property
    def loss_metric(self) -> MeanMetric:
        return LOG_LOSS

    @property
    def proper_metric(self) -> MeanMetric:
        return BRIER

    def gain_variances(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        """It assumes that classes fall as the two models predict.

        A client that happens to see no rare outcome would otherwise seem sure that the lower predictions are better.
        """
        shares = (class_metrics.probabilities(outputs) + class_metrics.probabilities(baseline)) / 2
        gains = class_metrics.brier_by_class(baseline) - class_metrics.brier_by_class(outputs)
        deviations = gains - (shares * gains).sum(axis=1, keepdims=True)
        return group_means((shares * deviations**2).sum(axis=1), groups, count)

    def naive_outputs(self, y: np.ndarray, groups: np.ndarray, count: int, outputs: int) -> np.ndarray:
        return _log_shares(np.bincount(groups * outputs + y, minlength=count * outputs).reshape(count, outputs))

    def weighted_naive_outputs(
        self, y: np.ndarray, weights: np.ndarray, groups: np.ndarray, count: int, outputs: int
    ) -> np.ndarray:
        weights = weights / group_means(weights, groups, count)[groups]
        return _log_shares(np.bincount(groups * outputs + y, weights, count * outputs).reshape(count, outputs))

    def default_metric(self, class_rows: np.ndarray | None = None, row_private: bool = False) -> Metric:
        if class_rows is None or not has_rare_outcome(class_rows):
            return ACCURACY
        return LOG_LOSS if row_private else AUC  # no noise can cover one row's effect on an AUC

    def metric_warning(self, metric: Metric, y: np.ndarray, target: TargetSummary, in_team: bool) -> str | None:
        class_rows = np.bincount(y)
        if metric is not ACCURACY or not has_rare_outcome(class_rows):
            return None
        amount = "Most" if 2 * class_rows.max() > class_rows.sum() else "Many"
        # A team's metric is not one member's to change.
        advice = "The report also gives balanced accuracy and AUC." if in_team else "Try --metric auc."
        return (
            f"{amount} training rows are {target.classes[class_rows.argmax()]!r}, so accuracy can hide a model that "
            f"misses the rarer classes. {advice}"
        )

    def describe_naive(self, metric: Metric) -> str:
        sees_only_the_class = metric in (ACCURACY, class_metrics.BALANCED_ACCURACY, class_metrics.F1)
        return "commonest class" if sees_only_the_class else "class shares"

    def describe_proper_metric(self) -> str:
        return "the predicted probabilities (the Brier score)"

    def explained(self, outputs: Tensor, target: TargetSummary) -> Tensor:
        probabilities = self.decode(outputs, target)
        return probabilities[:, 1:] if len(target.classes) == 2 else probabilities

    def describe_explained(self, target: TargetSummary) -> str:
        is_binary = len(target.classes) == 2
        return (
            f"the probability that {target.target!r} is {target.classes[1]!r}" if is_binary else "a class's probability"
        )

    def effects(self, target: TargetSummary) -> tuple[Effect, ...]:
        """Each class is compared with the first, on the rows of those two."""

        def against_the_first(number: int) -> Effect:
            return Effect(
                "odds ratio",
                f"{target.target!r}: {target.classes[number]} against {target.classes[0]}",
                "logit",
                lambda outputs: outputs[:, number] - outputs[:, 0],
                lambda y: Response(np.where((y == number) | (y == 0), y == number, np.nan)),
            )

        return tuple(map(against_the_first, range(1, len(target.classes))))

    def prediction_columns(self, values: np.ndarray, target: TargetSummary, labels: Sequence[Any]) -> dict[str, Any]:
        predicted = [labels[number] for number in values.argmax(axis=1)]
        probabilities = {f"p_{name}": values[:, number] for number, name in enumerate(target.classes)}
        return {"prediction": predicted, **probabilities}


def _log_shares(rows: np.ndarray) -> np.ndarray:
    unseen = np.maximum((rows == 0).sum(axis=1, keepdims=True), 1)
    rows = np.where(rows > 0, rows, _UNSEEN_ROWS / unseen)
    return np.log(rows / rows.sum(axis=1, keepdims=True))


def has_rare_outcome(class_rows: np.ndarray) -> bool:
    """Returns whether accuracy would overlook a class, from the number of rows of each class."""
    shares = class_rows[class_rows > 0] / max(class_rows.sum(), 1)
    if len(shares) == 0:
        return False
    return bool(shares.max() >= _COMMON_SHARE or (len(shares) <= _FEW_CLASSES and shares.min() < _RARE_SHARE))


CLASSIFICATION: Task = Classification()
