"""Any task, with a weight for each row. `y` is the task's own, flattened, and then the weight, whose mean is near 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tailorfed.errors import InputError
from tailorfed.tasks.effects import Effect, Response
from tailorfed.tasks.metric import MeanMetric, Metric
from tailorfed.tasks.task import WEIGHT, Observed, TargetSummary, Task
from tailorfed.tasks.weighted_metrics import weighted_loss, weighted_metric

if TYPE_CHECKING:
    from torch import Tensor, nn

    from tailorfed.tasks.follow_up import TimeGrid

PREFIX = "weighted "
_LEAST_WEIGHT = 1e-12  # times the mean


def as_targets(task: Task, columns: np.ndarray) -> np.ndarray:
    """Returns a task's `y` from its flattened columns."""
    blank = task.blank_targets(0)
    y = columns.reshape(len(columns), *blank.shape[1:])
    return y.astype(blank.dtype) if blank.dtype.kind == "i" else y


def _without_weights(task: Task, y: np.ndarray) -> np.ndarray:
    return as_targets(task, y[:, :-1])


class Weighted(Task):
    """A task in whose loss and metrics each row counts by its weight. Results call it by that task's name."""

    _task: Task

    def __new__(cls, task: Task) -> Self:
        self = str.__new__(cls, PREFIX + task)
        self._task = task
        self.name = task.name
        self.roles = task.roles
        self.has_truth = task.has_truth
        self.largest_lr = task.largest_lr
        self.stable_step = task.stable_step
        self.doubt = task.doubt
        self.gradient_clip = task.gradient_clip or Task.gradient_clip  # a heavy row has a large gradient
        weighted = (weighted_metric(metric, partial(_without_weights, task)) for metric in task.metrics)
        self.metrics = tuple(filter(None, weighted))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Weighted, (self._task,)

    def for_target(self, target: TargetSummary | None) -> Task:
        return Weighted(self._task.for_target(target))

    @property
    def unweighted(self) -> Task:
        return self._task

    def split_weights(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _without_weights(self._task, y), y[:, -1].astype(np.float64)

    def outputs(self, target: TargetSummary) -> int:
        return self._task.outputs(target)

    def encode_targets(self, values: np.ndarray, target: TargetSummary) -> np.ndarray:
        """The last of the `values` of a row is its weight."""
        plain = values[:, 0] if values.shape[1] == 2 else values[:, :-1]
        weights = values[:, -1] / (target.beside[WEIGHT].target_mean if WEIGHT in target.beside else 1.0)
        if self._task.has_classes:
            plain = plain.astype(np.int64)
            weights = weights * (np.array(target.class_weights)[plain] if target.class_weights else 1.0)
        y = self._task.encode_targets(plain, target)
        with np.errstate(over="ignore"):
            flat = y.reshape(len(y), math.prod(y.shape[1:]))
            encoded = np.column_stack([flat, weights.clip(_LEAST_WEIGHT)]).astype(np.float32)
        if not np.isfinite(encoded[:, -1]).all():
            raise InputError("Some weights are too large beside the others. Check them for a typing error.")
        return encoded

    def decode_targets(self, y: np.ndarray, target: TargetSummary) -> np.ndarray | None:
        return self._task.decode_targets(self.split_weights(y)[0], target)

    def blank_targets(self, rows: int) -> np.ndarray:
        y = self._task.blank_targets(rows)
        return np.column_stack([y.reshape(rows, math.prod(y.shape[1:])), np.ones(rows)]).astype(np.float32)

    def time_grid(self, target: TargetSummary) -> TimeGrid | None:
        return self._task.time_grid(target)

    def last_layer(self) -> nn.Module | None:
        return self._task.last_layer()

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return y[:, -1] * self._task.loss_of_columns(outputs, y[:, :-1])

    def class_numbers(self, y: Tensor) -> Tensor:
        return y[:, 0].long()

    def expected(self, outputs: Tensor) -> Tensor:
        return self._task.expected(outputs)

    def outputs_for(self, expected: Tensor) -> Tensor:
        return self._task.outputs_for(expected)

    def truth(self, y: np.ndarray, outputs: int) -> np.ndarray:
        return self._task.truth(self.split_weights(y)[0], outputs)

    def truth_weights(self, y: np.ndarray, outputs: int) -> np.ndarray:
        plain, weights = self.split_weights(y)
        return self._task.truth_weights(plain, outputs) * weights[:, None]

    def errors(self, expected: np.ndarray, y: np.ndarray) -> np.ndarray:
        plain, weights = self.split_weights(y)
        return self._task.errors(expected, plain) * np.sqrt(weights)[:, None, None]

    @cached_property
    def loss_metric(self) -> MeanMetric:
        return weighted_loss(self._task.loss_metric, partial(_without_weights, self._task))

    @cached_property
    def proper_metric(self) -> MeanMetric:
        metric = weighted_metric(self._task.proper_metric, partial(_without_weights, self._task))
        assert isinstance(metric, MeanMetric)
        return metric

    def gain_variances(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        return self._task.gain_variances(outputs, baseline, self.split_weights(y)[0], groups, count)

    def naive_outputs(self, y: np.ndarray, groups: np.ndarray, count: int, outputs: int) -> np.ndarray:
        return self._task.weighted_naive_outputs(*self.split_weights(y), groups, count, outputs)

    def unit(self, target: TargetSummary) -> float:
        return self._task.unit(target)

    def default_metric(self, class_rows: np.ndarray | None = None, row_private: bool = False) -> Metric:
        return self._metrics_by_name.get(self._task.default_metric(class_rows, row_private).name, self.metrics[0])

    def observed(self, y: np.ndarray, target: TargetSummary, outputs: np.ndarray | None = None) -> list[Observed]:
        return self._task.observed(self.split_weights(y)[0], target, outputs)

    def describe_naive(self, metric: Metric) -> str:
        return self._task.describe_naive(self._task.metric(metric.name))

    def describe_proper_metric(self) -> str:
        return self._task.describe_proper_metric()

    def explained(self, outputs: Tensor, target: TargetSummary) -> Tensor:
        return self._task.explained(outputs, target)

    def describe_explained(self, target: TargetSummary) -> str:
        return self._task.describe_explained(target)

    def effects(self, target: TargetSummary) -> tuple[Effect, ...]:
        def weighted(effect: Effect, y: np.ndarray) -> Response:
            plain, weights = self.split_weights(y)
            return replace(effect.observed(plain), weights=weights)

        return tuple(replace(effect, observed=partial(weighted, effect)) for effect in self._task.effects(target))

    def observed_columns(self, y: np.ndarray, target: TargetSummary, labels: Sequence[Any]) -> dict[str, Any]:
        return self._task.observed_columns(self.split_weights(y)[0], target, labels)

    def decode(self, outputs: Tensor, target: TargetSummary) -> Tensor:
        return self._task.decode(outputs, target)

    def prediction_columns(self, values: np.ndarray, target: TargetSummary, labels: Sequence[Any]) -> dict[str, Any]:
        return self._task.prediction_columns(values, target, labels)
