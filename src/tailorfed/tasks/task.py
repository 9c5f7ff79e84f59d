"""The contract of a task: all that generic code needs to know about the thing to predict."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from tailorfed.errors import InputError, did_you_mean
from tailorfed.tasks.effects import Effect
from tailorfed.tasks.metric import MeanMetric, Metric, group_means

if TYPE_CHECKING:
    from torch import Tensor, nn

    from tailorfed.tasks.follow_up import FollowUp, TimeGrid

# The roles of columns beside the target. Each is also the name of its option.
EVENT = "event"
EXPOSURE = "exposure"
WEIGHT = "weight"
_REPEATS = 10  # of a row of average weight


class TargetSummary(Protocol):
    """What the survey of the clients' sums found out about the target. A run's `Schema` is one."""

    @property
    def target(self) -> str:
        """The target's name."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes, in the order of their numbers. Empty for a target of numbers."""

    @property
    def target_mean(self) -> float:
        """The mean of a target of numbers over all clients' training rows."""

    @property
    def target_scale(self) -> float:
        """Its standard deviation."""

    @property
    def beside(self) -> Mapping[str, TargetSummary]:
        """The same of the columns beside the target, by their role."""

    @property
    def outcomes(self) -> Sequence[TargetSummary]:
        """The same of each outcome, if there are several."""

    @property
    def never_negative(self) -> bool:
        """Whether it is an amount with a long tail, which no client's training rows have below 0."""

    @property
    def class_weights(self) -> tuple[float, ...]:
        """The weight of each class, if they have any."""

    @property
    def follow_up(self) -> FollowUp | None:
        """When the events and the censorings fall, if the target is a time to an event and that may be told."""


class Observed(NamedTuple):
    """One outcome of some rows, in the user's terms. Reports describe it, and draw how well it was predicted."""

    name: str
    values: np.ndarray  # class numbers, or numbers; NaN where a row lacks the outcome
    predicted: np.ndarray | None = None  # a logit for each class, or the expected number
    classes: tuple[str, ...] = ()
    mean: float = 0.0  # of numbers, roughly, over all clients
    scale: float = 1.0


class Task(str, ABC):
    """What is predicted, how it is learned, and how it is scored.

    A subclass sets `metrics`, and gives `loss` and `naive_outputs`. The rest has defaults for one number per row.
    A task never changes. Like a member of a `StrEnum` it is also its own name, so it is stored as that name, and
    `c.problem.task == "classification"` holds.

    Training and predicting use tensors. Encoding and scoring use NumPy arrays, and never need PyTorch.

    Attributes:
        name: What results call the task. By default it is the name of the class, in lower case.
        metrics: Its metrics. The first is the default.
        has_classes: Whether the target is read as classes. Then `y` holds class numbers and the outputs are logits.
            Otherwise it is read as numbers.
        target_columns: How many numbers make up one row's target, such as 2 for a time with an event flag. With more
            than one, `encode_targets` gets [rows, target_columns], and splits and summaries go by the first column.
        target_shape: The shape of one row's target, if it is an array, as a label for each pixel is. `encode_targets`
            gets it flattened. Such a target is given as arrays.
        output_shape: The shape of a model's outputs for one row. The loss and the metrics get them flattened.
        roles: The options that name its columns beside the target, such as ("event",). `encode_targets` gets those
            that are given as further columns, in this order.
        has_truth: Whether `truth` has a value for each output. Then searches blend models by their distance from it.
        is_least_squares: Whether the outputs estimate `y` itself under squared error. Then a client may shift and
            scale its own target, and linear models can be solved exactly.
        largest_lr: The default step size of SGD, where the inputs allow it.
        stable_step: The largest stable product of the step size and the inputs' curvature.
        gradient_clip: The default limit on a gradient's norm under SGD, or 0 if the loss needs none.
        doubt: The standard errors by which a search marks every model down against the shared linear one. It is for
            a loss that is a deviance.

    Examples:
        >>> class Median(Task):
        ...     metrics = (MeanMetric("miss", "miss", "the mean error", lambda out, y: abs(out[:, 0] - y)),)
        ...
        ...     def loss(self, outputs, y):
        ...         return (outputs[:, 0] - y).abs()
        ...
        ...     def naive_outputs(self, y, groups, count, outputs):
        ...         return np.array([[np.median(y[groups == group])] for group in range(count)])
        >>> Median() == "median"
        True
    """

    name: str
    metrics: tuple[Metric, ...]
    has_classes: bool = False
    target_columns: int = 1
    target_shape: tuple[int, ...] = ()
    output_shape: tuple[int, ...] = ()
    roles: tuple[str, ...] = ()
    has_truth: bool = False
    is_least_squares: bool = False
    largest_lr: float = 0.05
    stable_step: float = 0.4
    gradient_clip: float = 3.0
    doubt: float = 0.0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    def __new__(cls, *positional: Any, **settings: Any) -> Self:
        return super().__new__(cls, cls.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Task.__new__, (type(self),), self.settings

    @property
    def settings(self) -> dict[str, Any]:
        """What this object holds beyond its class."""
        return {name: value for name, value in vars(self).items() if name != "_metrics_by_name"}

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row's target, as arrays give it."""
        return self.target_shape or ((self.target_columns,) if self.target_columns > 1 else ())

    def for_target(self, target: TargetSummary | None) -> Task:
        """Returns the task as a schema holds it. Its metrics may then depend on what is known of the target.

        With None it is the task that its name alone stands for, as training has it on every machine.
        """
        return self

    @property
    def unweighted(self) -> Task:
        """The task without the weights of rows, if it has any."""
        return self

    def split_weights(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns `y` as the `unweighted` task takes it, and the rows' weights or None."""
        return y, None

    # Targets

    def check_values(self, values: np.ndarray, name: str) -> None:
        """Raises `InputError` if the task cannot take these numbers as its target. A member asks before it joins."""

    def outputs(self, target: TargetSummary) -> int:
        """Returns how many outputs a model has."""
        return math.prod(self.output_shape)

    def encode_targets(self, values: np.ndarray, target: TargetSummary) -> np.ndarray:
        """Returns `y`, the targets as the loss and the metrics take them.

        Args:
            values: Class numbers, or numbers in the user's units.
            target: What is known of all clients' targets together.

        Raises:
            InputError: If a value does not suit the task.
        """
        return values.reshape(len(values), *self.row_shape).astype(self.blank_targets(0).dtype)

    def decode_targets(self, y: np.ndarray, target: TargetSummary) -> np.ndarray | None:
        """Returns one number for each row in the user's units, for the report's chart of how the clients differ.

        By default it returns None, and there is no such chart.
        """
        return None

    def blank_targets(self, rows: int) -> np.ndarray:
        """Returns a `y` of the right type and shape, for rows that have no target."""
        return np.zeros((rows, *self.row_shape), np.int64 if self.has_classes else np.float32)

    def time_grid(self, target: TargetSummary) -> TimeGrid | None:
        """Returns the intervals that the outputs stand for, if the target is a time to an event.

        `decode` then gives a risk score, and the chance of no event up to each interval's end.
        """
        return None

    # Training

    def last_layer(self) -> nn.Module | None:
        """Returns a new layer that turns one score for each row into the outputs, if networks are to give just that."""
        return None

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns the loss of each row."""

    def class_numbers(self, y: Tensor) -> Tensor:
        """Returns the class of each row, for a task of classes with or without weights."""
        return y

    def loss_of_columns(self, outputs: Tensor, columns: Tensor) -> Tensor:
        """Returns the loss where `y` is given as flat columns of floats, as it is within a larger target."""
        blank = self.blank_targets(0)
        y = columns[:, 0] if blank.ndim == 1 else columns.reshape(-1, *blank.shape[1:])
        return self.loss(outputs, y.long() if blank.dtype.kind == "i" else y)

    def expected(self, outputs: Tensor) -> Tensor:
        """Returns what the outputs predict of `truth`, along the last axis. A blend of models averages this."""
        return outputs

    def outputs_for(self, expected: Tensor) -> Tensor:
        """Returns finite outputs that make this prediction. It is the inverse of `expected`."""
        return expected

    def truth(self, y: np.ndarray, outputs: int) -> np.ndarray:
        """Returns the targets as [rows, outputs], in the form that `expected` predicts."""
        return y[:, None] if y.ndim == 1 else y

    def truth_weights(self, y: np.ndarray, outputs: int) -> np.ndarray:
        """Returns how much each entry of `truth` counts."""
        return np.ones((len(y), outputs), np.float32)

    def errors(self, expected: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Returns errors as [rows, models, any], from what models expect, [rows, models, outputs].

        A search gives the models the shares under which the mean of their errors has the least sum of squares.
        Without `has_truth` an error is the root of the row's score, which favours the best single model.
        """
        _, models, outputs = expected.shape
        if self.has_truth or self.has_classes or self.is_least_squares:
            return (expected - self.truth(y, outputs)[:, None]) * np.sqrt(self.truth_weights(y, outputs))[:, None]
        scores = np.stack([self.badness(expected[:, model], y) for model in range(models)], axis=1)
        return np.sqrt(scores - scores.min(axis=1, keepdims=True).clip(max=0))[:, :, None]

    def badness(self, expected: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Returns each row's value of the `proper_metric` for what one model expects. Lower is better."""
        import torch  # readers and reports use this module without PyTorch

        metric = self.proper_metric
        values = metric.row_values(self.outputs_for(torch.tensor(expected)).numpy(), y)
        return np.nan_to_num(-metric.sign * metric.row_weights(y) * values, nan=1e30, posinf=1e30)

    # Scoring

    @property
    def loss_metric(self) -> MeanMetric:
        """The metric that measures the loss. It breaks ties. By default it is the first `MeanMetric`."""
        return next(metric for metric in self.metrics if isinstance(metric, MeanMetric))

    @property
    def proper_metric(self) -> MeanMetric:
        """The proper score in which each client's chance of gain is measured."""
        return self.loss_metric

    def gain_variances(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        """Returns, for each group, the variance to expect of one row's gain in the `proper_metric`."""
        gains = self.proper_metric.row_values(baseline, y) - self.proper_metric.row_values(outputs, y)
        return group_means(gains**2, groups, count)

    @abstractmethod
    def naive_outputs(self, y: np.ndarray, groups: np.ndarray, count: int, outputs: int) -> np.ndarray:
        """Returns the best answer that ignores the inputs, as [count, outputs].

        Args:
            y: Encoded training targets.
            groups: Each row's client. Every client has a row.
            count: The number of clients.
            outputs: The number of a model's outputs.
        """

    def weighted_naive_outputs(
        self, y: np.ndarray, weights: np.ndarray, groups: np.ndarray, count: int, outputs: int
    ) -> np.ndarray:
        """Returns `naive_outputs` for rows with weights. By default each row is repeated in proportion to its own."""
        repeats = np.rint(_REPEATS * weights / group_means(weights, groups, count)[groups]).astype(np.int64)
        return self.naive_outputs(y.repeat(repeats, axis=0), groups.repeat(repeats), count, outputs)

    def unit(self, target: TargetSummary) -> float:
        """Returns the factor that brings a metric with `has_unit` from the units of `y` into the user's."""
        return 1.0

    def metric(self, name: str) -> Metric:
        """Returns the metric of this name, which may be spelled with capitals, hyphens or spaces."""
        by_name = self._metrics_by_name
        if name in by_name:
            return by_name[name]
        spelled = "_".join(name.casefold().replace("-", " ").split())
        if spelled not in by_name:
            raise InputError(f"There is no metric {name!r}. {did_you_mean(spelled, by_name)}")
        return by_name[spelled]

    @cached_property
    def _metrics_by_name(self) -> dict[str, Metric]:
        return {metric.name: metric for metric in (*self.metrics, self.loss_metric)}

    def default_metric(self, class_rows: np.ndarray | None = None, row_private: bool = False) -> Metric:
        """Returns the metric of a run that names none.

        Args:
            class_rows: All clients' training rows of each class, where they are known.
            row_private: Whether the run is under row-level privacy.
        """
        return self.metrics[0]

    def metric_warning(self, metric: Metric, y: np.ndarray, target: TargetSummary, in_team: bool) -> str | None:
        """Returns a warning if the metric could mislead on these training targets."""
        return None

    def observed(self, y: np.ndarray, target: TargetSummary, outputs: np.ndarray | None = None) -> list[Observed]:
        """Returns the rows' outcomes for a report, with what `outputs` predict of them. There may be no rows."""
        if self.has_classes and y.ndim == 1:
            return [Observed(target.target, y, outputs, target.classes)]
        values = self.decode_targets(y, target)
        if values is None:
            return []
        predicted = self.decode_targets(outputs, target) if self.is_least_squares and outputs is not None else None
        if predicted is not None and target.never_negative:
            predicted = predicted.clip(0)
        return [Observed(target.target, values, predicted, mean=target.target_mean, scale=target.target_scale)]

    def describe_naive(self, metric: Metric) -> str:
        """Returns what a report calls the naive answer, as in "each client's mean"."""
        return "best constant answer"

    def describe_proper_metric(self) -> str:
        """Returns what a report says that the chance of gain goes by."""
        return f"the {self.proper_metric.label}"

    # Explanations

    def explained(self, outputs: Tensor, target: TargetSummary) -> Tensor:
        """Returns the numbers whose changes `explain` measures, with a row for each row of outputs."""
        return self.decode(outputs, target)

    def describe_explained(self, target: TargetSummary) -> str:
        """Returns what `explain` calls those numbers."""
        return f"the predicted {target.target!r}"

    def effects(self, target: TargetSummary) -> tuple[Effect, ...]:
        """Returns the linear predictors for which `explain` gives ratios or slopes. By default there are none."""
        return ()

    def observed_columns(self, y: np.ndarray, target: TargetSummary, labels: Sequence[Any]) -> dict[str, Any]:
        """Returns what happened, in the user's terms, to stand beside the `prediction_columns` of test rows."""
        outcomes = self.observed(y, target)
        columns = {}
        for one in outcomes:
            if one.classes:
                values: Any = [None if np.isnan(number) else labels[int(number)] for number in one.values]
                labels = labels[len(one.classes) :]
            else:
                values = one.values.round(6 - math.floor(math.log10(one.scale or 1)))  # the digits of float32
            columns["observed" if len(outcomes) == 1 else f"observed_{one.name}"] = values
        return columns or {"observed": list(y)}

    # Predictions

    def decode(self, outputs: Tensor, target: TargetSummary) -> Tensor:
        """Returns the predictions in the user's terms, with a row for each row of outputs."""
        return self.expected(outputs)

    def prediction_columns(self, values: np.ndarray, target: TargetSummary, labels: Sequence[Any]) -> dict[str, Any]:
        """Returns the columns that `predict` gives, by name. One of them is "prediction".

        Args:
            values: What `decode` returned.
            target: What is known of the target.
            labels: The classes as the caller wants them back: as text, numbers or truth values.
        """
        if values.shape[1] > 1 and self.output_shape:
            return {"prediction": list(values.reshape(len(values), *self.output_shape))}
        return {"prediction": values[:, 0]}


def needs_classes(task: Task | None) -> bool:
    """Returns whether the target must be read as classes. None stands for a task that is still to be inferred."""
    return task is not None and task.has_classes


def needs_numbers(task: Task | None) -> bool:
    """Returns whether the target must be read as numbers. None stands for a task that is still to be inferred."""
    return task is not None and not task.has_classes
