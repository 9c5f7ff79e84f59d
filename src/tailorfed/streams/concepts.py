"""A client's stream as a sequence of concepts, with rows of each set apart to measure forgetting on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from tailorfed.core.batch import Examples
from tailorfed.core.record import Record
from tailorfed.data.streams.feed import Chunk
from tailorfed.streams.detectors.detector import Alarm, DetectorSettings, DriftDetector
from tailorfed.streams.stored import Stored, appended, empty

MOST_CONCEPTS = 10  # the latest, whose probes are kept
_PROBE_EVERY = 10  # rows


class Change(NamedTuple):
    onset: int  # the client's first row after it
    is_real: bool
    begins_concept: bool  # an alarm does not, where the user has said when concepts begin


@dataclass
class Concepts(Stored):
    changes: np.ndarray = field(default_factory=empty(len(Change._fields), dtype=np.int64))
    alarms: np.ndarray = field(default_factory=empty(len(Alarm._fields)))
    starts: np.ndarray = field(default_factory=empty())  # the time of each concept
    x: np.ndarray = field(default_factory=empty())  # of the probes, on which nothing trains
    y: np.ndarray = field(default_factory=empty())
    rows: np.ndarray = field(default_factory=empty(dtype=np.int64))

    def all_changes(self) -> list[Change]:
        return [Change(onset, bool(is_real), bool(begins)) for onset, is_real, begins in self.changes.tolist()]

    @property
    def current(self) -> int:
        return int(self.changes[:, 2].sum())

    def numbers(self) -> np.ndarray:
        """Each probe's concept."""
        return np.searchsorted(self.changes[self.changes[:, 2] == 1, 0], self.rows, "right")

    def probes(self, concept: int) -> Examples:
        chosen = self.numbers() == concept
        return Examples(torch.from_numpy(self.x[chosen]), torch.from_numpy(self.y[chosen]))

    def is_outdated(self, concept: int) -> bool:
        """Whether real drift has ended it or come since, so that its labels may no longer hold."""
        onsets = self.changes[self.changes[:, 2] == 1, 0]
        return concept < len(onsets) and bool(self.changes[self.changes[:, 0] >= onsets[concept], 1].any())

    def add(self, change: Change, time: float) -> None:
        self.changes = appended(self.changes, np.array([change], np.int64))
        if change.begins_concept:
            self.starts = np.append(self.starts, time)
            kept = self.numbers() > self.current - MOST_CONCEPTS
            self.x = self.x[kept]
            self.y = self.y[kept]
            self.rows = self.rows[kept]

    def set_apart(self, chunk: Chunk, rows: np.ndarray, most: int) -> np.ndarray:
        """Which of the rows become probes."""
        is_probe = rows % _PROBE_EVERY == _PROBE_EVERY - 1
        is_probe &= np.cumsum(is_probe) <= most - (self.numbers() == self.current).sum()
        self.x = appended(self.x, chunk.x[is_probe])
        self.y = appended(self.y, chunk.y[is_probe])
        self.rows = appended(self.rows, rows[is_probe])
        return is_probe


@dataclass(frozen=True)
class Arrival:
    """What a round brings one client."""

    client: int
    rows: Examples
    positions: np.ndarray  # in the client's stream
    times: np.ndarray
    is_probe: np.ndarray
    changes: Sequence[Change]  # all that were known before these rows
    concepts: Concepts


@dataclass(frozen=True)
class DriftMonitor:
    """How clients take in new rows, once for all methods."""

    detectors: DetectorSettings | None
    probe_rows: int
    alarms_begin_concepts: bool


@dataclass
class Intake:
    """One client's side of that."""

    seen: int = 0
    checksum: int = 0
    watch: DriftDetector = field(default_factory=DriftDetector)
    concepts: Concepts = field(default_factory=Concepts)

    @classmethod
    def of(cls, record: Record | None) -> Intake:
        if record is None:
            return cls()
        return cls(int(record.seen), int(record.checksum), DriftDetector.of(record.watch), Concepts.of(record.concepts))

    def record(self) -> Record:
        counts = {"seen": torch.tensor(self.seen), "checksum": torch.tensor(self.checksum)}
        return Record(**counts, watch=self.watch.record(), concepts=self.concepts.record())

    def take(self, client: int, chunk: Chunk, drift_monitor: DriftMonitor) -> Arrival:
        concepts = self.concepts
        positions = self.seen + np.arange(len(chunk.y))
        self.seen = self.seen + len(positions)
        self.checksum = chunk.checksum(self.checksum)
        concepts.starts = concepts.starts if len(concepts.starts) else chunk.times[:1].copy()
        known = concepts.all_changes()
        is_probe = concepts.set_apart(chunk, positions, drift_monitor.probe_rows)
        if drift_monitor.detectors:
            for alarm in self.watch.see(*chunk, drift_monitor.detectors):
                concepts.alarms = appended(concepts.alarms, np.array([alarm], np.float64))
                onset = max([alarm.onset, *(change.onset for change in concepts.all_changes()[-1:])])
                concepts.add(Change(onset, alarm.is_real, drift_monitor.alarms_begin_concepts), alarm.since)
        rows = Examples(torch.from_numpy(chunk.x), torch.from_numpy(chunk.y))
        return Arrival(client, rows, positions, chunk.times, is_probe, known, concepts)
