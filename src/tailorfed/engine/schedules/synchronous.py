"""The synchronous schedule: sample a cohort, train it, and update the server with its aggregated replies."""

from __future__ import annotations

from collections.abc import Iterator

from tailorfed.engine.messages import Aggregate, Cohort, Fit, Replied
from tailorfed.engine.schedules.base import Available, Schedule
from tailorfed.engine.state import MethodState


class SynchronousSchedule(Schedule):
    """A round is one turn of one cohort."""

    _aggregate: Aggregate | None = None

    def instructions(self, label: str, method: MethodState, round: int, available: Available) -> Iterator[Fit]:
        self._aggregate = None
        training, senders = self._draw(available(label, 0), round)
        server = method.server_state
        cohort = Cohort(0, self.server.downlink(server, round), training, senders)
        yield Fit(label, round, round, range(round, round + 1), server, [cohort])

    def apply(self, method: MethodState, result: Replied) -> None:
        assert isinstance(result, Aggregate)
        self._aggregate = result

    def end_round(self, method: MethodState, round: int) -> None:
        aggregate = self._aggregate
        self._aggregate = None
        method.turn = round
        if aggregate is None:  # nobody replied
            return
        if aggregate.replies is None:
            method.skipped_rounds += 1
        else:
            method.server = self.server.update(method.server_state, aggregate.replies, round)
