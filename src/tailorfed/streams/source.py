"""A simulated stream's rows, cut into rounds and passed through the drift monitor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailorfed.data.streams.feed import Feed
from tailorfed.errors import InputError
from tailorfed.streams.checkpoint import StreamCheckpoint
from tailorfed.streams.concepts import Change
from tailorfed.streams.monitor import DriftMonitor, NewRows


@dataclass(frozen=True)
class Pace:
    """How rows are cut into rounds.

    Attributes:
        period: The most new rows of one client in a round.
        warm_up: Rounds are scored once a client has had so many rows.
        changes: The times at which, as the user has said, a concept begins for all clients.
    """

    period: int
    warm_up: int
    changes: Sequence[float]


class TaskEnd(NamedTuple):
    """The end of a task, for all clients.

    Attributes:
        task: Its number, from 0.
        rounds: How many rounds it had.
        is_given: Whether the user gave its time. Otherwise more than half of the clients have raised an alarm.
    """

    task: int
    rounds: int
    is_given: bool


class _Cut(NamedTuple):
    begins: float  # the time of a round's first row
    ends: np.ndarray  # each client's number of rows after it


class StreamSource:
    """Hands out all clients' rows a round at a time, and says when a task ends.

    It goes on from the checkpoint's progress, which it keeps up to date.

    Raises:
        InputError: If the rows do not begin with those that the stream has learned from.
    """

    def __init__(self, feed: Feed, pace: Pace, monitor: DriftMonitor, checkpoint: StreamCheckpoint) -> None:
        check_earlier_rows(feed, checkpoint)
        self._feed = feed
        self._pace = pace
        self._monitor = monitor
        self.checkpoint = checkpoint
        self.progress = checkpoint.progress
        self.has_new_clients = 0 < len(self.progress.clients) < len(feed.clients)
        self.progress.clients = list(feed.clients)
        self.progress.done += [0] * (len(feed.clients) - len(self.progress.done))
        self._next = self._cut()

    @property
    def has_rows(self) -> bool:
        """Whether there are rows for another round."""
        return self._next is not None

    @property
    def is_next_round_last(self) -> bool:
        """Whether the next round takes all rows that are left."""
        return self._next is not None and bool((self._next.ends == self._feed.timeline.sizes).all())

    def end_task_if_due(self) -> TaskEnd | None:
        """Ends the current task, if the next round belongs to a new one."""
        assert self._next
        progress = self.progress
        passed = [time for time in self._pace.changes if time <= self._next.begins]
        active = np.flatnonzero(progress.done).tolist()
        is_given = len(passed) > progress.changes
        if is_given:
            progress.changes = len(passed)
            self._begin_concept(active, passed[-1])
        if not active or not (is_given or 2 * len(progress.alarmed) > len(active)):
            return None
        ended = TaskEnd(progress.task, progress.task_rounds, is_given)
        progress.task += 1
        progress.task_rounds = 0
        progress.task_began = passed[-1] if is_given else self._next.begins
        progress.alarmed = []
        return ended

    def take_round(self, round: int) -> dict[int, NewRows]:
        """Returns the next round's rows, for each client that has any."""
        assert self._next
        progress = self.progress
        is_scored = max(progress.done) >= self._pace.warm_up
        alarmed = set(progress.alarmed)
        new_rows = {}
        for client, chunk in self._feed.chunks(np.array(progress.done), self._next.ends).items():
            state = self.checkpoint.monitor_state(client)
            known = max(len(state.concepts.starts), 1)
            new_rows[client] = self._monitor.take(state, chunk, round, is_scored)
            self.checkpoint.put_monitor_state(client, state)
            onsets = state.concepts.starts[known:]
            if len(onsets) and (progress.task_began is None or onsets[-1] >= progress.task_began):
                alarmed.add(client)
        progress.alarmed = sorted(alarmed)
        progress.done = self._next.ends.tolist()
        progress.task_rounds += 1
        self._next = self._cut()
        return new_rows

    def _cut(self) -> _Cut | None:
        """Returns where the next round ends. No round spans one of the given changes."""
        timeline = self._feed.timeline
        done = np.array(self.progress.done)
        if (done == timeline.sizes).all():
            return None
        begins = timeline.next_time(done)
        next_change = min((time for time in self._pace.changes if time > begins), default=np.inf)
        return _Cut(begins, timeline.cut(done, self._pace.period, next_change))

    def _begin_concept(self, clients: Sequence[int], time: float) -> None:
        for client in clients:
            state = self.checkpoint.monitor_state(client)
            state.concepts.add(Change(state.seen, is_real=False, begins_concept=True), time)
            self.checkpoint.put_monitor_state(client, state)


def check_earlier_rows(feed: Feed, checkpoint: StreamCheckpoint) -> None:
    """Raises `InputError` unless each client's rows begin with those that the stream has learned from."""
    for client, count in enumerate(checkpoint.progress.done):
        if not feed.begins_with(client, count, checkpoint.monitor_state(client).checksum):
            raise InputError(
                f"The first {count:,} rows of {feed.clients[client]!r} are not those that the stream has learned from: "
                "some were changed or removed, or new ones have an earlier time. Put them back, or start a new stream."
            )
