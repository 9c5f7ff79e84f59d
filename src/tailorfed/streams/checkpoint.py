"""A simulated stream's state on disk. One file holds all methods and monitors, so that they commit together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.tree import Flat
from tailorfed.store.checkpoint import SERVER, Checkpoint
from tailorfed.streams.monitor import MonitorState

# Each client has a slot for its monitor, one for its last-value baseline, and then one for each method.
_MONITOR = 0
_LAST_VALUE = 1
_FIRST_METHOD = 2


class StreamProgress(BaseModel):
    """How far a stream has come.

    Attributes:
        clients: Their names, with those that were appended last.
        done: How many rows each has had.
        round: The last round.
        changes: How many of the given changes have passed.
        task: The number of the current task, from 0.
        task_rounds: How many rounds it has had.
        task_began: The time at which it began, unless it is the first.
        alarmed: The clients that have raised an alarm in it.
        errors: Why each failed method stopped, by label.
        methods: The engine's progress of each method, by label.
    """

    clients: list[str] = []
    done: list[int] = []
    round: int = 0
    changes: int = 0
    task: int = 0
    task_rounds: int = 0
    task_began: float | None = None
    alarmed: list[int] = []
    errors: dict[str, str] = {}
    methods: dict[str, dict[str, Any]] = {}


class MethodSlots:
    """One method's part of the file. It is a `MethodCheckpoint`."""

    kept_round = -1  # a stream selects no round

    def __init__(self, file: Checkpoint, slot: int, slots: int, progress: dict[str, Any] | None) -> None:
        self._file = file
        self._slot = slot
        self._slots = slots
        self.progress = progress

    def rounds_of(self, owner: int) -> list[int]:
        return self._file.rounds_of(self._key(owner))

    def get(self, owner: int, round: int) -> Record | None:
        return self._file.get(self._key(owner), round)

    def get_flat(self, owner: int, round: int) -> Flat | None:
        return self._file.get_flat(self._key(owner), round)

    def put(self, owner: int, round: int, state: Record | Flat) -> None:
        self._file.put(self._key(owner), round, state)

    def server(self, round: int) -> Record:
        state = self.get(SERVER, round)
        assert state is not None
        return state

    def put_server(self, round: int, state: Record) -> None:
        self.put(SERVER, round, state)

    def keep(self, round: int) -> None:
        raise TypeError("a stream selects no round")

    def commit(self, progress: dict[str, Any]) -> None:
        """Only notes the progress. `StreamCheckpoint.commit` writes it, with that of the other methods."""
        self.progress = progress

    def _key(self, owner: int) -> int:
        return owner * self._slots + self._slot


class StreamCheckpoint:
    """Divides a checkpoint among a stream's monitors and methods.

    Args:
        file: The checkpoint.
        labels: The methods, always in the same order.
    """

    def __init__(self, file: Checkpoint, labels: Sequence[str]) -> None:
        self._file = file
        self._slots = _FIRST_METHOD + len(labels)
        self.progress = read_progress(file)
        self.methods: Mapping[str, MethodSlots] = {
            label: MethodSlots(file, slot, self._slots, self._method_progress(label))
            for slot, label in enumerate(labels, start=_FIRST_METHOD)
        }

    def monitor_state(self, client: int) -> MonitorState:
        """Returns the state of a client's drift monitor."""
        first = client * self._slots
        return MonitorState.of(self._file.get(first + _MONITOR, 0), self._file.get(first + _LAST_VALUE, 0))

    def put_monitor_state(self, client: int, state: MonitorState) -> None:
        """Stores the state of a client's drift monitor."""
        first = client * self._slots
        monitor, last_value = state.records()
        self._file.put(first + _MONITOR, 0, monitor)
        self._file.put(first + _LAST_VALUE, 0, last_value)

    def commit(self) -> None:
        """Writes everything to disk at once."""
        self.progress.methods = {label: slots.progress for label, slots in self.methods.items() if slots.progress}
        self._file.commit(self.progress.model_dump())

    def _method_progress(self, label: str) -> dict[str, Any] | None:
        progress = self.progress
        if label in progress.errors or not progress.round:
            return None
        # Format 1 has no progress of each method. All were synchronous, and none had a clock.
        of_format_1 = {"round": progress.round, "seconds": 0.0, "site": {}, "method": {"turn": progress.round}}
        return progress.methods.get(label, of_format_1)


def read_progress(file: Checkpoint) -> StreamProgress:
    """Returns the progress that was last committed."""
    return StreamProgress.model_validate(file.progress or {})
