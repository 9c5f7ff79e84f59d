"""The synchronous schedule: sample, send, train, combine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tailorfed.clients.contract import ModelSink
from tailorfed.clients.faults import MethodError
from tailorfed.engine.rounds import Rounds
from tailorfed.evaluate.outcome import Outcome


class Synchronous(Rounds):
    def train_round(self, cohort: Sequence[int] | None = None) -> None:
        progress = self.progress
        tally = self._tally
        with self._next_round() as round:
            replies, end = self._exchange(round, self.next_downlink(), tally.seconds if tally else 0, cohort)
            if replies:
                server = self._checkpoint.server(progress.turn)
                self._checkpoint.put_server(round, self._server.update(server, replies.combined(), round))
                progress.bytes_up += replies.bytes_up
                progress.bytes_down += replies.bytes_down
            elif replies is not None:  # only a clock can leave a hidden sum with too few
                self._own["skipped"] = self._own.get("skipped", 0) + 1
            progress.turn = round
            if tally:
                tally.seconds = end

    def outcome(self, sink: ModelSink | None = None) -> Outcome:
        if not (skipped := self._own.get("skipped")):
            return super().outcome(sink)
        reason = f"In {skipped:,} of {self.progress.round:,} rounds fewer than --min-members replied in time"
        if skipped == self.progress.round:
            raise MethodError(f"{self._method.name} shared nothing. {reason}. Raise --deadline or --quorum.")
        outcome = super().outcome(sink)
        return replace(outcome, notes=(*outcome.notes, f"{reason}, and those changed nothing."))
