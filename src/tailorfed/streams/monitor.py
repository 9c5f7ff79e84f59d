"""The drift monitor, through which each client's new rows pass once, whatever the number of methods."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from tailorfed.core.steps.batch import Examples
from tailorfed.core.tensors.record import Record
from tailorfed.data.streams.feed import Chunk
from tailorfed.streams.concepts import Change, Concepts
from tailorfed.streams.detectors.detector import DetectorSettings, DriftDetector
from tailorfed.streams.scores import LastValue
from tailorfed.streams.stored import appended
from tailorfed.tasks.metric import MeanMetric
from tailorfed.tasks.task import Task


@dataclass(frozen=True)
class NewRows:
    """What a round brings one client.

    Attributes:
        rows: The encoded rows, in time order.
        positions: Their positions in the client's stream.
        times: Their times.
        is_probe: Which of them are kept out of training.
        is_scored: Whether the warm-up is over, so that predictions count.
        changes: All changes that were known before these rows.
        concepts: The client's concepts, these rows included.
    """

    rows: Examples
    positions: np.ndarray
    times: np.ndarray
    is_probe: np.ndarray
    is_scored: bool
    changes: Sequence[Change]
    concepts: Concepts


@dataclass
class MonitorState:
    """What the monitor keeps for one client.

    Attributes:
        seen: The number of rows so far.
        checksum: Their checksum, which shows whether the data still begins with them.
        detector: The state of the drift detector.
        concepts: The changes, alarms and probes.
        last_value: The scores of the baseline that repeats the previous target.
    """

    seen: int = 0
    checksum: int = 0
    detector: DriftDetector = field(default_factory=DriftDetector)
    concepts: Concepts = field(default_factory=Concepts)
    last_value: LastValue = field(default_factory=LastValue)

    @classmethod
    def of(cls, record: Record | None, last_value: Record | None) -> MonitorState:
        """Returns the state that `records` stored, or a new one for None."""
        if record is None:
            return cls()
        detector = DriftDetector.of(record.watch)
        concepts = Concepts.of(record.concepts)
        return cls(int(record.seen), int(record.checksum), detector, concepts, LastValue.of(last_value))

    def records(self) -> tuple[Record, Record]:
        """Returns the two records in which streams store this state."""
        record = Record(
            seen=torch.tensor(self.seen),
            checksum=torch.tensor(self.checksum),
            watch=self.detector.record(),
            concepts=self.concepts.record(),
        )
        return record, self.last_value.record()


@dataclass(frozen=True)
class DriftMonitor:
    """Watches a client's rows for drift, sets probes apart, and scores the last-value baseline.

    It reads no model, so all methods share its alarms.

    Args:
        detectors: What to watch, or None for nothing.
        probe_rows: The most probes of one concept.
        alarms_begin_concepts: False if the user has said when concepts begin.
        task: What is predicted.
        outputs: The number of a model's outputs.
        metric: The stream's metric.
    """

    detectors: DetectorSettings | None
    probe_rows: int
    alarms_begin_concepts: bool
    task: Task
    outputs: int
    metric: MeanMetric

    def take(self, state: MonitorState, chunk: Chunk, round: int, is_scored: bool) -> NewRows:
        """Updates a client's state with its next rows, and returns them as the methods get them."""
        concepts = state.concepts
        positions = state.seen + np.arange(len(chunk.y))
        state.seen += len(positions)
        state.checksum = chunk.checksum(state.checksum)
        if not len(concepts.starts):
            concepts.starts = chunk.times[:1].copy()
        known_changes = concepts.all_changes()
        is_probe = concepts.take_probes(chunk, positions, self.probe_rows)
        self._detect(state, chunk)

        repeated = state.last_value.predict(chunk.y, self.task, self.outputs)
        if is_scored:
            state.last_value.add(round, self.metric.row_values(repeated, chunk.y), chunk.times)
        rows = Examples(torch.from_numpy(chunk.x), torch.from_numpy(chunk.y))
        return NewRows(rows, positions, chunk.times, is_probe, is_scored, known_changes, concepts)

    def _detect(self, state: MonitorState, chunk: Chunk) -> None:
        if self.detectors is None:
            return
        concepts = state.concepts
        y = chunk.y if chunk.y.ndim == 1 else chunk.y[:, 0]  # detectors watch one number of each row
        for alarm in state.detector.see(chunk.x, y, chunk.times, self.detectors):
            concepts.alarms = appended(concepts.alarms, np.array([alarm], np.float64))
            onset = alarm.onset
            if changes := concepts.all_changes():
                onset = max(onset, changes[-1].onset)  # changes stay in order
            concepts.add(Change(onset, alarm.is_real, self.alarms_begin_concepts), alarm.since)
