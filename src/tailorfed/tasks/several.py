"""Several outcomes that one model predicts together. Each has a task of its own, and a row may lack some of them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tailorfed.tasks.class_metrics import AUC
from tailorfed.tasks.effects import Effect, Response
from tailorfed.tasks.metric import MeanMetric, Metric
from tailorfed.tasks.several_metrics import OverOutcomes, Place, Term
from tailorfed.tasks.task import Observed, TargetSummary, Task

if TYPE_CHECKING:
    from torch import Tensor

Part = tuple[Task, int]  # an outcome's task, and the number of its outputs
TITLE = "several outcomes"
MOST_OUTCOMES = 100
_MOST_LISTED = 20  # outcomes that get scores of their own


def _places(parts: Sequence[Part]) -> Iterator[Place]:
    output = 0
    column = 0
    for task, outputs in parts:
        columns = math.prod(task.blank_targets(0).shape[1:])
        yield Place(task, slice(output, output + outputs), slice(column, column + columns))
        output += outputs
        column += columns + 1


def _mean_values(places: Sequence[Place], kind: str, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns each row's mean over the outcomes of their metric of this `kind`. A missing outcome adds nothing."""
    total = np.zeros(len(y))
    for place in places:
        metric = getattr(place.task, kind)
        rows = place.is_known(y)
        its_y = place.targets(y[rows])
        total[rows] -= metric.sign * metric.row_weights(its_y) * metric.row_values(outputs[rows, place.outputs], its_y)
    return total / len(places)


def _over_outcomes(terms: Sequence[Term], name: str, label: str, meaning: str) -> Metric:
    first = terms[0].metric
    traits = ("higher_is_better", "is_share", "is_signed", "sees_only_order", "is_percent", "decimals")
    return OverOutcomes(name, label, meaning, terms=tuple(terms), **{trait: getattr(first, trait) for trait in traits})


class Several(Task):
    """Predicts the outcomes side by side. The loss is the sum of theirs, over those that a row has.

    Args:
        parts: Each outcome's task and number of outputs. Without any, it stands for outcomes that are not surveyed yet.
        summaries: What is known of each. With these, each outcome also gets scores of its own.
    """

    _parts: tuple[Part, ...]
    _summaries: tuple[TargetSummary, ...]
    places: tuple[Place, ...]

    def __new__(cls, parts: Sequence[Part] = (), summaries: Sequence[TargetSummary] = ()) -> Self:
        listed = ", ".join(f"{task} {outputs}" for task, outputs in parts)
        self = str.__new__(cls, f"{TITLE} ({listed})" if parts else TITLE)
        self.name = TITLE
        self._parts = tuple(parts)
        self._summaries = tuple(summaries)
        self.places = tuple(_places(parts))
        self.has_truth = all(task.has_truth for task, _ in parts)
        self.largest_lr = min((task.largest_lr for task, _ in parts), default=Task.largest_lr)
        self.stable_step = min((task.stable_step for task, _ in parts), default=Task.stable_step)
        self.gradient_clip = max((task.gradient_clip for task, _ in parts), default=0) * math.sqrt(len(parts))
        self.metrics = (self.loss_metric, *self._averages(), *self._of_each())
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Several, (self._parts, self._summaries)

    def __format__(self, spec: str) -> str:
        return format(TITLE, spec)

    def for_target(self, target: TargetSummary | None) -> Task:
        if target is None:
            return Several([(task.for_target(None), outputs) for task, outputs in self._parts])
        if not target.outcomes:
            return self
        pairs = zip(self._parts, target.outcomes, strict=True)
        return Several([(task.for_target(summary), outputs) for (task, outputs), summary in pairs], target.outcomes)

    def _averages(self) -> Iterator[Metric]:
        terms: dict[str, list[Term]] = {}
        for place in self.places:
            for metric in place.task.metrics:
                if not metric.counts_classes and metric.name != self.loss_metric.name:
                    terms.setdefault(metric.name, []).append(Term(place, metric))
        for name, alike in terms.items():
            metric = alike[0].metric
            meaning = f"{metric.meaning}; averaged over the outcomes that have it"
            if metric.has_unit:
                meaning = f"the outcomes' mean {metric.label}, with each outcome in units of its own spread"
            yield _over_outcomes(alike, name, f"mean {metric.label}", meaning)

    def _of_each(self) -> Iterator[Metric]:
        for place, summary in zip(
            self.places if len(self.places) <= _MOST_LISTED else (), self._summaries, strict=False
        ):
            task = place.task
            for metric in task.metrics:
                if metric.name in (AUC.name, task.unweighted.loss_metric.name):
                    unit = task.unit(summary) ** metric.unit_power if metric.has_unit else 1.0
                    name = f"{metric.name}_{summary.target}"
                    label = f"{metric.label} of {summary.target}"
                    yield _over_outcomes([Term(place, metric, unit)], name, label, metric.meaning)

    def outputs(self, target: TargetSummary) -> int:
        return sum(place.width for place in self.places)

    def encode_targets(self, values: np.ndarray, target: TargetSummary) -> np.ndarray:
        """`values` has a column for each outcome, with NaN where it is missing, and then perhaps the weights."""
        columns = []
        for at, (place, summary) in enumerate(zip(self.places, target.outcomes, strict=True)):
            is_known = ~np.isnan(values[:, at])
            its_values = values[is_known, at]
            if place.task.has_classes:
                its_values = its_values.astype(np.int64)
            if values.shape[1] > len(self.places):
                its_values = np.column_stack([its_values, values[is_known, -1]])
            y = place.task.blank_targets(len(values))
            if is_known.any():
                y[is_known] = place.task.encode_targets(its_values, summary)
            columns += [y, is_known]
        return np.column_stack(columns).astype(np.float32)

    def blank_targets(self, rows: int) -> np.ndarray:
        columns = [column for place in self.places for column in (place.task.blank_targets(rows), np.ones(rows))]
        return np.column_stack(columns).astype(np.float32)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        losses = [
            y[:, place.columns.stop] * place.task.loss_of_columns(outputs[:, place.outputs], y[:, place.columns])
            for place in self.places
        ]
        return sum(losses[1:], losses[0])

    def expected(self, outputs: Tensor) -> Tensor:
        return _joined([place.task.expected(outputs[..., place.outputs]) for place in self.places])

    def outputs_for(self, expected: Tensor) -> Tensor:
        return _joined([place.task.outputs_for(expected[..., place.outputs]) for place in self.places])

    def truth(self, y: np.ndarray, outputs: int) -> np.ndarray:
        return np.hstack([place.task.truth(place.targets(y), place.width) for place in self.places])

    def truth_weights(self, y: np.ndarray, outputs: int) -> np.ndarray:
        return np.hstack(
            [one.task.truth_weights(one.targets(y), one.width) * one.is_known(y)[:, None] for one in self.places]
        )

    def errors(self, expected: np.ndarray, y: np.ndarray) -> np.ndarray:
        each = [
            place.task.errors(expected[..., place.outputs], place.targets(y)) * place.is_known(y)[:, None, None]
            for place in self.places
        ]
        return np.concatenate(each, axis=2)

    def _mean_metric(self, kind: str, name: str, meaning: str) -> MeanMetric:
        metrics = [getattr(place.task, kind) for place in self.places]
        is_signed = any(metric.is_signed or metric.higher_is_better for metric in metrics)
        return MeanMetric(name, name, meaning, partial(_mean_values, self.places, kind), is_signed=is_signed)

    @cached_property
    def loss_metric(self) -> MeanMetric:
        meaning = "the outcomes' mean loss: the log loss of classes, and the error of numbers over their spread"
        return self._mean_metric("loss_metric", "loss", meaning)

    @cached_property
    def proper_metric(self) -> MeanMetric:
        return self._mean_metric("proper_metric", "error", "the outcomes' mean squared error")

    def gain_variances(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        """It is the measured variance, or that of independent outcomes if that is larger."""
        independent = np.zeros(count)
        sizes = np.maximum(np.bincount(groups, minlength=count), 1)
        for place in self.places:
            rows = place.is_known(y)
            ours, theirs = (side[rows, place.outputs] for side in (outputs, baseline))
            variances = place.task.gain_variances(ours, theirs, place.targets(y[rows]), groups[rows], count)
            independent += np.nan_to_num(variances) * np.bincount(groups, rows, count) / sizes
        return np.maximum(
            super().gain_variances(outputs, baseline, y, groups, count), independent / len(self.places) ** 2
        )

    def naive_outputs(self, y: np.ndarray, groups: np.ndarray, count: int, outputs: int) -> np.ndarray:
        """A client that never has an outcome answers with outputs of 0: the team's mean, or even shares."""
        answers = np.zeros((count, outputs))
        for place in self.places:
            rows = place.is_known(y)
            having, numbers = np.unique(groups[rows], return_inverse=True)
            if len(having):
                its_y = place.targets(y[rows])
                answers[having, place.outputs] = place.task.naive_outputs(its_y, numbers, len(having), place.width)
        return answers

    def default_metric(self, class_rows: np.ndarray | None = None, row_private: bool = False) -> Metric:
        are_classes = all(place.task.unweighted.has_classes for place in self.places)
        return (
            self._metrics_by_name.get(AUC.name, self.loss_metric)
            if are_classes and not row_private
            else self.loss_metric
        )

    def observed(self, y: np.ndarray, target: TargetSummary, outputs: np.ndarray | None = None) -> list[Observed]:
        return [
            one._replace(values=np.where(place.is_known(y), one.values, np.nan))
            for place, summary in zip(self.places, target.outcomes, strict=True)
            for one in place.task.observed(
                place.targets(y), summary, outputs if outputs is None else outputs[:, place.outputs]
            )
        ]

    def describe_naive(self, metric: Metric) -> str:
        return "usual outcomes"

    def describe_proper_metric(self) -> str:
        return "the outcomes' squared errors"

    def explained(self, outputs: Tensor, target: TargetSummary) -> Tensor:
        """Numbers are in units of their spread, so that none outweighs the others by its unit."""
        pairs = zip(self.places, target.outcomes, strict=True)
        return _joined([one.task.explained(outputs[:, one.outputs], its) / one.task.unit(its) for one, its in pairs])

    def describe_explained(self, target: TargetSummary) -> str:
        return "an outcome's probability, or its prediction in units of its spread,"

    def effects(self, target: TargetSummary) -> tuple[Effect, ...]:
        pairs = zip(self.places, target.outcomes, strict=True)
        return tuple(_effect_at(place, effect) for place, summary in pairs for effect in place.task.effects(summary))

    def decode(self, outputs: Tensor, target: TargetSummary) -> Tensor:
        pairs = zip(self.places, target.outcomes, strict=True)
        return _joined([place.task.decode(outputs[:, place.outputs], summary) for place, summary in pairs])

    def prediction_columns(self, values: np.ndarray, target: TargetSummary, labels: Sequence[Any]) -> dict[str, Any]:
        """`labels` are those of all outcomes, one after another."""
        columns = {}
        for place, summary in zip(self.places, target.outcomes, strict=True):
            count = len(summary.classes)
            for name, column in place.task.prediction_columns(
                values[:, place.outputs], summary, labels[:count]
            ).items():
                kind, bar, rest = name.partition("_")
                columns[f"{kind}_{summary.target}{bar}{rest}"] = column
            labels = labels[count:]
        return columns


def _effect_at(place: Place, effect: Effect) -> Effect:
    def observed(y: np.ndarray) -> Response:
        response = effect.observed(place.targets(y))
        return replace(response, values=np.where(place.is_known(y), response.values, np.nan))

    return replace(effect, predictor=lambda outputs: effect.predictor(outputs[:, place.outputs]), observed=observed)


def _joined(parts: list[Tensor]) -> Tensor:
    import torch  # readers and reports use this module without PyTorch

    return torch.cat(parts, dim=-1)


SEVERAL: Task = Several()
