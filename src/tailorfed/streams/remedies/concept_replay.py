"""The client's side of CDA-FedAvg in a stream."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext
from tailorfed.core.steps.batch import Examples
from tailorfed.core.tensors.record import Record
from tailorfed.streams.detectors.confidence import fall_in_confidence
from tailorfed.streams.remedies.remedy import Remedy, concatenate

_MOST_CONFIDENCES = 1000
_MOST_CONCEPTS = 10  # whose samples the memory holds
_PATIENCE = 2  # samples' worth of rows, after which a class that is rare is no longer waited for


class ConceptReplaySettings(Protocol):
    """The settings that a method with this remedy has. `CDAFedAvg` explains them."""

    @property
    def lam(self) -> float: ...

    @property
    def margin(self) -> int: ...

    @property
    def memory(self) -> int: ...

    @property
    def rehearsals(self) -> int: ...


@dataclass(frozen=True)
class ConceptReplay(Remedy):
    """A client gathers a sample of a concept, trains on its memory, and then only watches until the next alarm."""

    name = "rehearsal"
    is_part_of_method = True

    method: ConceptReplaySettings

    def __post_init__(self) -> None:
        """Checks nothing, since the settings are the method's."""

    def start(self, c: ClientContext) -> Record:
        state = Record(x=c.train.x[:0], y=c.train.y[:0], alarms=torch.zeros(0, dtype=torch.int64))
        return self._begin_sample(state, c)

    def alarm_rows(self, state: Record) -> list[int]:
        return list(state.alarms.tolist())

    def training_rows(self, state: Record, rows: Examples, c: ClientContext) -> Examples:
        memory = Examples(state.x, state.y)
        if state.gathering:
            return concatenate(memory, rows)
        return memory if state.rounds_left else Examples(rows.x[:0], rows.y[:0])

    def remember(self, state: Record, positions: Tensor, outputs: Tensor, c: ClientContext) -> Record:
        if state.gathering:
            return self._gather(state, c)
        if state.rounds_left:
            return state.but(rounds_left=state.rounds_left - 1)
        new = outputs.double().softmax(dim=1).amax(dim=1)
        confidences = torch.cat([state.confidences, new])
        for row in np.flatnonzero(c.random("tests").random(len(new)) < np.exp(-2 * new.numpy())):
            known = confidences[: len(state.confidences) + row + 1][-_MOST_CONFIDENCES:].numpy()
            if fall_in_confidence(known, self.method.lam, self.method.margin)[0] > -math.log(self.method.lam):
                return self._begin_sample(state.but(alarms=torch.cat([state.alarms, positions[row, None]])), c)
        return state.but(confidences=confidences[-_MOST_CONFIDENCES:])

    def _begin_sample(self, state: Record, c: ClientContext) -> Record:
        return state.but(
            gathering=torch.tensor(_PATIENCE * self.method.memory),  # rows still to look at
            counts=torch.zeros(c.problem.outputs, dtype=torch.int64),
            rounds_left=torch.tensor(self.method.rehearsals),
            confidences=torch.zeros(0, dtype=torch.float64),
        )

    def _gather(self, state: Record, c: ClientContext) -> Record:
        per_class = math.ceil(self.method.memory / c.problem.outputs)
        counts = state.counts.clone()
        taken = []
        for row, label in enumerate(c.train.y.tolist()):
            if counts[label] < per_class:
                counts[label] += 1
                taken.append(row)
        x, y = concatenate(Examples(state.x, state.y), Examples(c.train.x[taken], c.train.y[taken]))
        left = (state.gathering - len(c.train.y)).clamp(min=0)
        if (counts >= per_class).all():
            left = torch.tensor(0)
        most = _MOST_CONCEPTS * self.method.memory
        return state.but(x=x[-most:], y=y[-most:], counts=counts, gathering=left)
