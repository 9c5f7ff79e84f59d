"""The order of the questions, and the rules by which answers become verdicts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy.special import chdtrc

from tailorfed.diagnosis.messages import ASPECTS, Aspect, Question, Scales
from tailorfed.diagnosis.server import models
from tailorfed.diagnosis.server.comparisons import Comparison, compare_clients, compare_periods, panels_of

if TYPE_CHECKING:
    from tailorfed.diagnosis.client.client import Client

LEVEL = 0.01  # for each of up to six questions
_SUSPICION = 0.2  # inputs that may differ are allowed for, although that is too little to report them
_CONFIRMATION = 0.05
_END = 0.2  # the share of a history that is its start, or its end


@dataclass(frozen=True)
class Verdict:
    """Whether one aspect differs."""

    comparison: Comparison
    # What accounts for a difference that is there, but is not one of its own.
    explained_by: Literal["inputs", "labels", "time"] | None = None

    @property
    def seen(self) -> bool:
        return self.comparison.p_value < LEVEL

    @property
    def differs(self) -> bool:
        return self.seen and self.explained_by is None


@dataclass(frozen=True)
class Axis:
    """The verdicts across clients, or over time."""

    verdicts: dict[Aspect, Verdict]
    only_label_shift: bool  # the inputs of each class are alike, however the classes' shares differ


@dataclass(frozen=True)
class Survey:
    """All that the questions found."""

    shared: models.Shared
    across_clients: Axis | None  # None for one client
    over_time: Axis | None


def survey(clients: Sequence[Client], classes: int, by_column: bool, timed: bool) -> Survey:
    """Asks all questions, and returns the verdicts.

    Args:
        clients: The clients to ask.
        classes: The number of classes, or 0 for a target of numbers.
        by_column: Whether single inputs mean something to the user.
        timed: Whether the rows have a time.
    """
    shared = models.fit_shared(clients, classes, by_column)
    across = _judge(_Inquiry(clients, shared, timed, by_period=False)) if len(clients) > 1 else None
    if not timed:
        return Survey(shared, across, None)

    over_time = _judge(_Inquiry(clients, shared, timed, by_period=True))
    if across and (doubted := _doubted(across, over_time)):
        whole = _Inquiry(clients, shared, timed, by_period=False)
        ends = [_judge(whole.of([client.during(at, at + _END) for client in clients])) for at in (0, 1 - _END)]
        for aspect in doubted:
            if not _confirmed([end.verdicts[aspect] for end in ends]):
                across.verdicts[aspect] = replace(across.verdicts[aspect], explained_by="time")
    return Survey(shared, across, over_time)


def _confirmed(verdicts: Sequence[Verdict]) -> bool:
    """Combines the verdicts' p-values by Fisher's method, and returns whether a difference remains."""
    p_values = [1.0 if each.explained_by else max(each.comparison.p_value, 1e-300) for each in verdicts]
    return bool(chdtrc(2 * len(p_values), -2 * np.log(p_values).sum()) < _CONFIRMATION)


def _doubted(across: Axis, over_time: Axis) -> list[Aspect]:
    """Returns the aspects in which the clients may differ only because of change over time.

    Clients that are alike at the start and at the end seem to differ if they change at different times. So do their
    concepts if inputs change too, as the same input is then an early one here and a late one there.
    """
    drift = over_time.verdicts
    uneven = any(verdict.seen and verdict.comparison.uneven_p_value < _SUSPICION for verdict in drift.values())
    return [
        aspect
        for aspect in ASPECTS
        if across.verdicts[aspect].differs
        and drift[aspect].seen
        and (uneven or (aspect == "concept" and drift["inputs"].seen))
    ]


@dataclass(frozen=True)
class _Inquiry:
    """Clients that have the shared model, to be compared with each other or, `by_period`, with their own past."""

    clients: Sequence[Client]
    shared: models.Shared
    timed: bool
    by_period: bool

    def of(self, others: Sequence[Client]) -> _Inquiry:
        shared = models.fit_shared(others, self.shared.classes, self.shared.basis.by_column)
        return replace(self, clients=others, shared=shared)

    def compare(self, question: Question) -> Comparison:
        if self.timed:
            sizes = [client.rows for client in self.clients]
            typical = int(np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf"))
            question = replace(question, scales=Scales.for_history(typical))
        return (compare_periods if self.by_period else compare_clients)(self.clients, question, self.shared)

    def compare_concepts(self, inputs: Comparison, *, recalibrated: bool = False) -> Comparison:
        if self.by_period:
            models.fit_local(self.clients, self.shared)
        question = Question("concept")
        if recalibrated:  # offsets and scales are estimates, whose errors reach the predictions as a mean's would
            squares, rows = np.sum([(client.prediction_squares(), client.rows) for client in self.clients], axis=0)
            question = replace(question, allowance=2 * squares / rows)
        if inputs.p_value >= _SUSPICION:
            return self.compare(question)
        if self.by_period:
            models.fit_period_chances(self.clients, self.shared)
        else:
            panels = [[self.clients[member] for member in panel] for panel in panels_of(len(self.clients))]
            models.fit_client_chances(panels, self.shared)
        return self.compare(replace(question, given="inputs"))


def _judge(inquiry: _Inquiry) -> Axis:
    inputs, labels = (Verdict(inquiry.compare(Question(aspect))) for aspect in ASPECTS[:2])
    concept = Verdict(inquiry.compare_concepts(inputs.comparison))
    # Other shares of the classes move P(x) and P(y|x) with them. That is all, if each class looks the same everywhere.
    only_label_shift = labels.comparison.p_value < _SUSPICION and all(
        inquiry.compare(Question(aspect, "label")).p_value >= LEVEL for aspect in ASPECTS if aspect != "labels"
    )
    if concept.seen and only_label_shift:
        concept = replace(concept, explained_by="labels")
    elif concept.seen and inputs.seen and _only_calibration(inquiry, concept.comparison):
        concept = replace(concept, explained_by="inputs")
    return Axis({"inputs": inputs, "labels": labels, "concept": concept}, only_label_shift and labels.seen)


def _only_calibration(inquiry: _Inquiry, before: Comparison) -> bool:
    """Returns whether the concepts stop differing once each instrument's offset and scale are taken out."""
    if not inquiry.shared.basis.by_column:
        return False
    scaler = inquiry.shared.basis.scaler
    again = inquiry.of([client.recalibrated(scaler, by_period=inquiry.by_period) for client in inquiry.clients])
    after = again.compare_concepts(again.compare(Question("inputs")), recalibrated=True)
    return after.p_value >= _CONFIRMATION and after.comparable >= before.comparable
