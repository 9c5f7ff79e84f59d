"""The synchronous schedule: sample, send, train, combine."""

from __future__ import annotations

from collections.abc import Sequence

from tailorfed.schedule.rounds import Rounds


class Synchronous(Rounds):
    def train_round(self, cohort: Sequence[int] | None = None) -> None:
        progress, tally = self.progress, self._tally
        with self._next_round() as round:
            replies, end = self._exchange(round, self.next_downlink(), tally.seconds if tally else 0, cohort)
            if replies:
                server = self._checkpoint.server(progress.turn)
                self._checkpoint.put_server(round, self._server.update(server, replies.combined(), round))
                progress.bytes_up += replies.bytes_up
                progress.bytes_down += replies.bytes_down
            progress.turn = round
            if tally:
                tally.seconds = end
