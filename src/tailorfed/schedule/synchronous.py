"""The synchronous schedule: sample, send, train, combine; and now and then score and save."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tailorfed.core.plan import Plan
from tailorfed.data.federation import Federation
from tailorfed.evaluate.metrics import METRICS, loss_metric, pooled
from tailorfed.evaluate.outcome import CurvePoint, Outcome
from tailorfed.runtime.contract import Downlink, ModelSink, Runtime
from tailorfed.schedule.server import MethodServer, draw_cohort
from tailorfed.store.checkpoint import Checkpoint

SAVE_SECONDS = 1.0  # at least this long between checkpoints
_SAVE_SHARE = 0.05  # and at most this share of the time spent on them


@dataclass
class Progress:
    round: int = 0
    curve: list[CurvePoint] = field(default_factory=list)
    best: CurvePoint | None = None
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: float = 0.0


class Synchronous:
    """Trains one method, going on from what the checkpoint holds. `time_share` of the passing time is its own."""

    def __init__(
        self,
        plan: Plan,
        federation: Federation,
        runtime: Runtime,
        checkpoint: Checkpoint,
        metric: str,
        time_share: float = 1.0,
    ) -> None:
        self._plan, self._method, self._federation = plan, plan.method, federation
        self._checkpoint, self._metric, self._time_share = checkpoint, metric, time_share
        self._runtime = runtime
        self._trainable = np.flatnonzero(federation.train.sizes)
        self._validating = np.flatnonzero(federation.val.sizes).tolist()
        self._since = time.perf_counter()
        self._server = MethodServer(plan)
        self.progress = Progress()
        if stored := checkpoint.progress:
            self.progress = Progress(**stored)
            self.progress.curve = [CurvePoint(*point) for point in stored["curve"]]
            self.progress.best = CurvePoint(*stored["best"]) if stored["best"] else None
        else:
            checkpoint.put_server(0, self._server.initial())

    def run(self, rounds: int, eval_every: int, after_round: Callable[[int], None] = lambda _: None) -> None:
        run_rounds([self], rounds, eval_every, after_round)
        if rounds % eval_every:  # after the last save, since a longer run would not have scored this round
            self.validate()

    def next_downlink(self) -> Downlink:
        return self._server.downlink(self._checkpoint.server(self.progress.round), self.progress.round + 1)

    def cohort(self, round: int) -> list[int]:
        return draw_cohort(self._trainable, self._plan.sample, self._plan.training.seed, round)

    def train_round(self, cohort: Sequence[int] | None = None) -> None:
        progress, method = self.progress, self._method
        round = progress.round + 1
        cohort = self.cohort(round) if cohort is None else cohort
        training = self._trainable.tolist() if method.trains_unsampled() else cohort
        server = self._checkpoint.server(progress.round)
        replies = self._runtime.train(round, training, cohort, self._server.downlink(server, round))
        self._checkpoint.put_server(round, self._server.update(server, replies.combined(), round))
        progress.round = round
        progress.bytes_up += replies.bytes_up
        progress.bytes_down += replies.bytes_down

    def validate(self) -> None:
        progress, val, schema = self.progress, self._federation.val, self._federation.schema
        score = loss = None
        if self._validating:
            (outputs,) = self._runtime.score(progress.round, self._validating, self.next_downlink(), ["val"])
            score, loss = (pooled(name, outputs, val.y, schema) for name in (self._metric, loss_metric(schema.task)))
        point = CurvePoint(progress.round, score, loss, progress.bytes_up + progress.bytes_down)
        progress.curve.append(point)
        if self._validating and (progress.best is None or self._merit(point) > self._merit(progress.best)):
            progress.best = point
            self._runtime.keep(progress.round)

    def _merit(self, point: CurvePoint) -> tuple[float, float]:
        sign = 1 if METRICS[self._metric].higher_is_better else -1
        return sign * (point.val or 0.0), -(point.val_loss or 0.0)

    def save(self) -> None:
        self._runtime.flush()
        progress = self._timed()
        curve = [list(vars(point).values()) for point in progress.curve]
        best = progress.best and list(vars(progress.best).values())
        self._checkpoint.commit(vars(progress) | {"curve": curve, "best": best})

    def outcome(self, sink: ModelSink | None = None) -> Outcome:
        """Score the selected round's models, and hand each to `sink`. Only now are test rows read."""
        round = self.progress.best.round if self.progress.best else self.progress.round
        server = self._checkpoint.server(round)
        everyone = range(len(self._federation.clients))
        val, test = self._runtime.score(
            round, everyone, self._server.downlink(server, round + 1), ["val", "test"], sink
        )
        pictures = self._server.pictures(server, round)
        progress = self._timed()
        return Outcome(
            settings=self._method.settings(),
            rounds=progress.round,
            selected_round=round,
            curve=tuple(progress.curve),
            val_outputs=val,
            test_outputs=test,
            bytes_up=progress.bytes_up,
            bytes_down=progress.bytes_down,
            seconds=progress.seconds,
            notes=self._plan.notes,
            pictures=pictures,
        )

    def _timed(self) -> Progress:
        now = time.perf_counter()
        self.progress.seconds, self._since = self.progress.seconds + self._time_share * (now - self._since), now
        return self.progress


def run_rounds(
    schedules: Sequence[Synchronous], rounds: int, eval_every: int, after_round: Callable[[int], None]
) -> None:
    """Schedules that stand at the same round go on in step."""
    next_save = time.perf_counter() + SAVE_SECONDS
    for round in range(schedules[0].progress.round + 1, rounds + 1):
        for schedule in schedules:
            schedule.train_round()
        for schedule in schedules if round % eval_every == 0 else ():
            schedule.validate()
        after_round(round)
        if (now := time.perf_counter()) >= next_save or round == rounds:
            for schedule in schedules:
                schedule.save()
            next_save = now + max(SAVE_SECONDS, (time.perf_counter() - now) / _SAVE_SHARE)
