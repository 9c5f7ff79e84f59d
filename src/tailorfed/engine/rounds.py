"""What every simulated schedule does between its rounds: score, select and save."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tailorfed.clients.build import make_client
from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import Client, ClientSetup, Downlink, FitRequest, ModelSink, PredictRequest, Work
from tailorfed.clients.diagnostics import ClientDiagnostics
from tailorfed.clients.faults import MethodError
from tailorfed.core.plan import Plan
from tailorfed.core.uplink import Replies
from tailorfed.data.federation import Federation
from tailorfed.engine.clock import Clock, Tally
from tailorfed.engine.protected import ProtectedReplies
from tailorfed.engine.server import MethodServer, draw_cohort
from tailorfed.evaluate.metrics import loss_metric, pooled
from tailorfed.evaluate.outcome import CurvePoint, Outcome
from tailorfed.evaluate.selection import merit
from tailorfed.execute.reference import ReferenceExecutor
from tailorfed.privacy.randomness import poisson_sample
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
    # The last round that clients know of, by which their states and batches go. Only the synchronous schedule
    # calls on them just once a round.
    turn: int = 0


class Rounds:
    """Trains one method, going on from what the checkpoint holds. `time_share` of the passing time is its own.

    A plan with profiles needs the `client_data`, to count the clients' work. So does a method that shows its clients.
    """

    def __init__(
        self,
        plan: Plan,
        federation: Federation,
        runtime: Client,
        checkpoint: Checkpoint,
        metric: str,
        time_share: float = 1.0,
        client_data: ClientData | None = None,
    ) -> None:
        self._plan = plan
        self._method = plan.method
        self._federation = federation
        self._checkpoint = checkpoint
        self._metric = metric
        self._time_share = time_share
        self._runtime = runtime
        self._client_data = client_data
        self._trainable = np.flatnonzero(federation.train.sizes)
        self._validating = np.flatnonzero(federation.val.sizes).tolist()
        self._since = time.perf_counter()
        self._server = MethodServer(plan)
        self.progress = Progress()
        stored = dict(checkpoint.progress or {})
        tally, self._own = Tally(**stored.pop("tally", {})), stored.pop("schedule", {})  # the latter is a subclass's
        if stored:
            self.progress = Progress(**{"turn": stored["round"], **stored})
            self.progress.curve = [CurvePoint(*point) for point in stored["curve"]]
            self.progress.best = CurvePoint(*stored["best"]) if stored["best"] else None
        else:
            checkpoint.put_server(0, self._server.initial())
        self._clock = None
        if plan.profiles is not None:
            assert client_data
            self._clock = Clock(plan, federation.clients, federation.train.sizes, tally)
            self._dry_run = make_client(ClientSetup(plan, client_data, checkpoint, ReferenceExecutor()))
            self._per_row = tally.per_row

    def train_round(self, cohort: Sequence[int] | None = None) -> None:
        """With `cohort`, those clients take the place of the round's sample."""
        raise NotImplementedError

    def run(self, rounds: int, eval_every: int, after_round: Callable[[int], None] = lambda _: None) -> None:
        run_rounds([self], rounds, eval_every, after_round)
        if rounds % eval_every:  # after the last save, since a longer run would not have scored this round
            self.validate()

    def next_downlink(self) -> Downlink:
        return self._server.downlink(self._checkpoint.server(self.progress.turn), self.progress.turn + 1)

    def _measure(self, turn: int, clients: Sequence[int], downlink: Downlink) -> dict[int, Work]:
        self._runtime.flush()  # the rehearsal reads states from the checkpoint
        return self._dry_run.count_work(FitRequest(turn, clients, (), downlink), self._per_row)

    def _exchange(
        self, turn: int, downlink: Downlink, now: float, cohort: Sequence[int] | None, among: np.ndarray | None = None
    ) -> tuple[Replies | None, float]:
        """A synchronous round of a server whose clients `among` marks: the replies that count, and when it closes."""
        clock = self._clock
        able = self._trainable
        if clock and self._method.uplink:
            able = clock.online(able, now)
        protection = self._plan.protection
        if cohort is None and protection and protection.of_clients and (rate := protection.of_clients.rate):
            cohort = poisson_sample(able, rate).tolist()
        if cohort is None:
            cohort = draw_cohort(able, self._plan.sample_in(turn), self._plan.training.seed, turn)
        training = sorted({*able.tolist(), *cohort}) if self._method.trains_unsampled() else cohort
        if among is not None:
            training, cohort = (np.compress(among[own], own).tolist() for own in (training, cohort))
        if clock and cohort:
            training, cohort, now = clock.round(self._measure(turn, training, downlink), cohort, now, turn)
        if protection and protection.changes_combining:
            return ProtectedReplies(self._plan, self._federation, self._runtime, turn, training, cohort, downlink), now
        return (self._runtime.fit(FitRequest(turn, training, cohort, downlink)) if cohort else None), now

    @contextmanager
    def _next_round(self) -> Iterator[int]:
        """A fault in it names the round that the user knows."""
        progress = self.progress
        try:
            yield progress.round + 1
        except MethodError as error:
            error.args = (re.sub(r" in round \d+ ", f" in round {progress.round + 1} ", str(error), count=1),)
            raise
        progress.round += 1
        if self._clock:
            progress.bytes_up = self._clock.tally.bytes_up
            progress.bytes_down = self._clock.tally.bytes_down

    def validate(self) -> None:
        progress = self.progress
        val = self._federation.val
        schema = self._federation.schema
        score = loss = None
        if self._validating:
            (outputs,) = self._runtime.predict(
                PredictRequest(progress.turn, self._validating, self.next_downlink(), ["val"])
            )
            score, loss = (pooled(name, outputs, val.y, schema) for name in (self._metric, loss_metric(schema.task)))
        timed = (tally.seconds, tally.cloud_bytes, tally.steps) if (tally := self._tally) else ()
        point = CurvePoint(progress.round, score, loss, progress.bytes_up + progress.bytes_down, *timed)
        progress.curve.append(point)
        is_best = progress.best is None or self._merit(point) > self._merit(progress.best)
        if self._plan.protection and self._plan.protection.of_rows:  # no validation score leaves a member
            is_best = True
        if self._validating and (is_best or self._method.selects_itself):
            progress.best = point
            self._runtime.keep(progress.turn)

    @property
    def _tally(self) -> Tally | None:
        return self._clock.tally if self._clock else None

    def _merit(self, point: CurvePoint) -> tuple[float, float]:
        return merit(self._metric, point.val, point.val_loss)

    def save(self) -> None:
        self._runtime.flush()
        progress = self._timed()
        curve = [list(vars(point).values()) for point in progress.curve]
        best = progress.best and list(vars(progress.best).values())
        timed = {"tally": self._tally.plain(), "schedule": self._own} if self._tally else {}
        self._checkpoint.commit(vars(progress) | {"curve": curve, "best": best, **timed})

    def outcome(self, sink: ModelSink | None = None) -> Outcome:
        """Score the selected round's models, and hand each to `sink`. Only now are test rows read."""
        round = self.progress.best.round if self.progress.best else self.progress.round
        turn = self._checkpoint.kept_round if self.progress.best else self.progress.turn
        server = self._checkpoint.server(turn)
        everyone = range(len(self._federation.clients))
        downlink = self._server.downlink(server, turn + 1)
        diagnostics = None
        if sink and self._client_data:  # every state is in the checkpoint, since the last round was saved
            state_of = partial(self._checkpoint.get, round=turn)
            diagnostics = ClientDiagnostics(self._plan, self._client_data, state_of, downlink, turn, sink)
        val, test = self._runtime.predict(
            PredictRequest(turn, everyone, downlink, ["val", "test"], diagnostics.add if diagnostics else sink)
        )
        pictures = self._server.pictures(server, turn) | (diagnostics.pictures if diagnostics else {})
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
            notes=(*self._plan.notes, *(self._clock.notes() if self._clock else ())),
            pictures=pictures,
            shows=dict(self._method.shows),
            simulated=self._simulated(),
            needs_pooled=self._method.needs_pooled,
        )

    def _simulated(self) -> dict[str, Any] | None:
        if (tally := self._tally) is None:
            return None
        return {
            "schedule": type(self._plan.schedule).__name__.lower() if self._plan.schedule else "synchronous",
            "seconds": tally.seconds,
            "bytes": {"devices": tally.bytes_up + tally.bytes_down, "cloud": tally.cloud_bytes},
            "steps": tally.steps,
            "replies": {"counted": tally.replies, "late": tally.late, "lost": tally.lost, "stale": tally.stale},
            "mean_staleness": tally.staleness / max(tally.replies, 1),
        }

    def _timed(self) -> Progress:
        now = time.perf_counter()
        self.progress.seconds = self.progress.seconds + self._time_share * (now - self._since)
        self._since = now
        return self.progress


def run_rounds(schedules: Sequence[Rounds], rounds: int, eval_every: int, after_round: Callable[[int], None]) -> None:
    """Schedules that stand at the same round go on in step."""
    next_save = time.perf_counter() + SAVE_SECONDS
    for round in range(schedules[0].progress.round + 1, rounds + 1):
        for schedule in schedules:
            schedule.train_round()
        if round % eval_every == 0:
            for schedule in schedules:
                schedule.validate()
        after_round(round)
        if (now := time.perf_counter()) >= next_save or round == rounds:
            for schedule in schedules:
                schedule.save()
            next_save = now + max(SAVE_SECONDS, (time.perf_counter() - now) / _SAVE_SHARE)
