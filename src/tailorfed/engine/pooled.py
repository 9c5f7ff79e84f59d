"""The rounds of a method that needs all rows in one place. Each client holds them all, so one trains for everyone."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tailorfed.clients.contract import FitRequest
from tailorfed.engine.rounds import Rounds


class Pooled(Rounds):
    def train_round(self, cohort: Sequence[int] | None = None) -> None:
        progress = self.progress
        names = self._federation.clients
        train = self._federation.train
        trainer = [names.index(min(names))]
        with self._next_round() as round:
            replies = self._runtime.fit(FitRequest(round, trainer, trainer, self.next_downlink())).combined()
            server = self._checkpoint.server(progress.turn)
            self._checkpoint.put_server(round, self._server.update(server, replies, round))
            progress.turn = round
            progress.bytes_up = train.x.nbytes + train.y.nbytes

    def run(self, rounds: int, eval_every: int, after_round: Callable[[int], None] = lambda _: None) -> None:
        is_fitted_at_once = not self._plan.models[0].trainable
        super().run(*((1, 1) if is_fitted_at_once else (rounds, eval_every)), after_round)
