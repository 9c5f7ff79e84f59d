"""A method with its remedies, and what a client keeps of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from tailorfed.core.architecture import Architecture
from tailorfed.core.batch import Examples
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.tree import Flat, flatten, unflatten
from tailorfed.core.weights import Weights
from tailorfed.methods.choosing import listed
from tailorfed.streams.remedies.remedy import Remedy
from tailorfed.streams.remedies.tasks import TaskRemedy
from tailorfed.streams.scores import Curve, Retention


@dataclass(frozen=True)
class StreamPlan:
    """A method as a stream trains it."""

    plan: Plan
    remedies: tuple[Remedy, ...]
    model: Architecture  # that predicts: the plan's, without what a remedy has added
    metric: str
    is_frozen: bool = False  # after the warm-up
    looks_back: bool = False  # whether remedies need the model from before an alarm's onset

    @property
    def by_task(self) -> TaskRemedy | None:
        return next((remedy for remedy in self.remedies if isinstance(remedy, TaskRemedy)), None)


@dataclass
class ClientState:
    """All that one client keeps for one method."""

    method: Flat | None
    recent: Examples  # what it last trained on, to which its model may be tuned before it predicts
    remedies: dict[str, Record]
    curve: Curve
    retention: Retention
    earlier: list[Weights] = field(default_factory=list)  # as trained at each entry of the retention's history
    ending: Weights = field(default_factory=Weights)  # and when its last concept ended, within the current task
    changes: int = 0  # that it has reacted to
    seen: int = 0  # rows
    trained: int = 0
    recalled: int = -1  # an ended task that predicts its rows better than the current one

    @classmethod
    def of(cls, record: Record) -> ClientState:
        method = flatten(record.method) if "method" in vars(record) else None
        scores = Curve.of(record.curve), Retention.of(record.retention)
        recent = Examples(record.x, record.y)
        remedies = dict(vars(record.remedies))
        earlier = vars(record.earlier)
        return cls(method, recent, remedies, *scores, list(earlier.values()), record.ending, *record.counts.tolist())

    def record(self) -> Record:
        return Record(
            **({"method": unflatten(*self.method)} if self.method else {}),
            **self.recent._asdict(),
            remedies=Record(**self.remedies),
            curve=self.curve.record(),
            retention=self.retention.record(),
            earlier=listed(self.earlier),
            ending=self.ending,
            counts=torch.tensor([self.changes, self.seen, self.trained, self.recalled]),
        )


class Outcome(NamedTuple):
    """How one client stands with one method."""

    client_state: ClientState
    weights: Weights
    last: np.ndarray  # the mean row score on each concept's probes, or NaN
