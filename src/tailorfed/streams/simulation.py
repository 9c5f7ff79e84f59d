"""A stream with all its clients in this process: the server's side, and the loop over rounds."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

import numpy as np

from tailorfed.clients.contract import Downlink
from tailorfed.clients.faults import MethodError
from tailorfed.core.record import Record
from tailorfed.core.seats import grown
from tailorfed.core.uplink import Replies
from tailorfed.data.streams.feed import Feed
from tailorfed.engine.pacing import SAVE_SECONDS
from tailorfed.engine.server import MethodServer
from tailorfed.errors import InputError
from tailorfed.execute.job import Executor
from tailorfed.store.checkpoint import Checkpoint
from tailorfed.streams.client import StreamingClient
from tailorfed.streams.concepts import Arrival, Change, Concepts, DriftMonitor, Intake
from tailorfed.streams.plan import Outcome, StreamPlan
from tailorfed.streams.remedies.masks import PackNet
from tailorfed.streams.scores import LastValue

_SERVER = -1
_SAVE_SHARE = 0.05


@dataclass(frozen=True)
class Pace:
    period: int
    warm_up: int
    changes: Sequence[float]  # times at which, as the user knows, a concept begins for everyone


@dataclass
class Progress:
    clients: list[str] = field(default_factory=list)
    done: list[int] = field(default_factory=list)  # rows of each
    round: int = 0
    changes: int = 0  # of the pace's, that have passed
    task: int = 0  # for remedies that have tasks
    task_rounds: int = 0
    task_began: float | None = None
    alarmed: list[int] = field(default_factory=list)  # the clients for which this task has ended
    errors: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Shelf:
    """One of several in a checkpoint, with a place for each client and the server."""

    checkpoint: Checkpoint
    number: int
    among: int

    def get(self, client: int) -> Record | None:
        return self.checkpoint.get(client * self.among + self.number, 0)

    def __setitem__(self, client: int, state: Record) -> None:
        self.checkpoint.put(client * self.among + self.number, 0, state)


def stored_progress(checkpoint: Checkpoint) -> Progress:
    return Progress(**checkpoint.progress or {})


def check_past(feed: Feed, checkpoint: Checkpoint, stream_plans: int) -> None:
    """Refuses rows that are not those already learned from."""
    for client, count in enumerate(stored_progress(checkpoint).done):
        if not feed.begins_with(client, count, Intake.of(_Shelf(checkpoint, 0, stream_plans + 2).get(client)).checksum):
            raise InputError(
                f"The first {count:,} rows of {feed.clients[client]!r} are not those that the stream has learned from: "
                "some were changed or removed, or new ones have an earlier time. Put them back, or start a new stream."
            )


class Simulation:
    """Goes on from what the checkpoint holds. Making one refuses rows that are not those already learned from."""

    def __init__(
        self,
        feed: Feed,
        pace: Pace,
        drift_monitor: DriftMonitor,
        stream_plans: Mapping[str, StreamPlan],
        checkpoint: Checkpoint,
        executor: Executor,
    ) -> None:
        self._feed = feed
        self._pace = pace
        self._drift_monitor = drift_monitor
        self._checkpoint = checkpoint
        self._intakes, self._last_values, *shelves = (
            _Shelf(checkpoint, number, len(stream_plans) + 2) for number in range(len(stream_plans) + 2)
        )
        self._shelves = dict(zip(stream_plans, shelves, strict=True))
        self._metric = next(iter(stream_plans.values())).metric
        self._servers = {label: MethodServer(stream_plan.plan) for label, stream_plan in stream_plans.items()}
        self._learners = {
            label: StreamingClient(stream_plan, feed.clients, self._shelves[label], executor)
            for label, stream_plan in stream_plans.items()
        }
        progress = self.progress = stored_progress(checkpoint)
        check_past(feed, checkpoint, len(stream_plans))
        progress.clients = list(feed.clients)
        progress.done = progress.done + [0] * len(feed.clients[len(progress.done) :])
        for label in self._labels():
            with self._failing(label):
                server = self._shelves[label].get(_SERVER)
                fresh = self._servers[label].initial()
                self._shelves[label][_SERVER] = grown(server, fresh) if server else fresh

    def intake(self, client: int) -> Intake:
        return Intake.of(self._intakes.get(client))

    def last_value(self, client: int) -> LastValue:
        return LastValue.of(self._last_values.get(client))

    def run(self, after_round: Callable[[int], None]) -> None:
        """The last round is never saved, as more rows may belong to it. So appending gives what one pass would."""
        progress = self.progress
        timeline = self._feed.timeline
        next_save = time.perf_counter() + SAVE_SECONDS
        while ((done := np.array(progress.done)) < timeline.sizes).any():
            begins = timeline.next_time(done)
            coming = [moment for moment in self._pace.changes if moment > begins]
            ends = timeline.cut(done, self._pace.period, min(coming, default=np.inf))
            if (now := time.perf_counter()) >= next_save or (ends == timeline.sizes).all():
                self._checkpoint.commit(asdict(progress))
                next_save = now + max(SAVE_SECONDS, (time.perf_counter() - now) / _SAVE_SHARE)
            if progress.changes < len(self._pace.changes) - len(coming):
                progress.changes = len(self._pace.changes) - len(coming)
                self._begin_concept(self._pace.changes[progress.changes - 1])
            elif 2 * len(progress.alarmed) > np.count_nonzero(done):
                by_task = [label for label, learner in self._learners.items() if learner.stream_plan.by_task]
                self._begin_task(begins, by_task)
            self._play(done, ends)
            after_round(int(ends.sum()))

    def outcomes(self, label: str) -> Iterator[Outcome]:
        """Each client's. If the method fails meanwhile they end early, and `progress.errors` says why."""
        with self._failing(label):
            yield from self._learners[label].outcomes(self.progress.round + 1, self._concepts(), self._downlink(label))

    def groups(self, label: str) -> np.ndarray | None:
        return self._servers[label].pictures(self._server(label), self.progress.round).get("group")

    def _play(self, done: np.ndarray, ends: np.ndarray) -> None:
        progress = self.progress
        round = self.progress.round + 1
        is_scored = bool(done.max() >= self._pace.warm_up)
        arrivals: list[Arrival] = []
        for client, chunk in self._feed.chunks(done, ends).items():
            intake = self.intake(client)
            last = self.last_value(client)
            earlier = len(intake.concepts.starts)
            arrivals.append(intake.take(client, chunk, self._drift_monitor))
            last.see(round, self._metric, chunk.y, chunk.times, is_scored)
            self._intakes[client] = intake.record()
            self._last_values[client] = last.record()
            onsets = intake.concepts.starts[max(earlier, 1) :]
            if len(onsets) and (progress.task_began is None or onsets[-1] >= progress.task_began):
                progress.alarmed = sorted({*progress.alarmed, client})
        for label in self._labels():
            learner = self._learners[label]
            with self._failing(label):
                replies = Replies(learner.stream_plan.plan.method.uplink)
                learner.play(round, arrivals, self._downlink(label), is_scored, replies)
                if replies.clients:
                    server = self._servers[label].update(self._server(label), replies.combined(), round)
                    self._shelves[label][_SERVER] = server
        progress.round = round
        progress.task_rounds = progress.task_rounds + 1
        progress.done = ends.tolist()
        self._release(lambda packnet: progress.task_rounds == packnet.release_after)

    def _begin_concept(self, moment: float) -> None:
        for client in np.flatnonzero(self.progress.done).tolist():
            intake = self.intake(client)
            intake.concepts.add(Change(intake.seen, is_real=False, begins_concept=True), moment)
            self._intakes[client] = intake.record()
        if any(self.progress.done):
            self._begin_task(moment, self._labels())

    def _begin_task(self, moment: float, labels: Sequence[str]) -> None:
        """Even clients without new rows react now, under the methods of these labels."""
        progress = self.progress
        round = self.progress.round + 1
        self._release(lambda packnet: progress.task_rounds < packnet.release_after)
        for label in [label for label in labels if label not in progress.errors]:
            learner = self._learners[label]
            with self._failing(label):
                learner.react(round, self._concepts(), self._downlink(label))
                if learner.stream_plan.by_task and progress.task + 1 < learner.stream_plan.by_task.tasks:
                    learner.end_task(round, self._downlink(label))
                    self._shelves[label][_SERVER] = self._servers[label].initial()
        progress.task = progress.task + 1
        progress.task_rounds = 0
        progress.task_began = moment
        progress.alarmed = []

    def _release(self, is_due: Callable[[PackNet], bool]) -> None:
        for label in self._labels():
            remedy = self._learners[label].stream_plan.by_task
            if isinstance(remedy, PackNet) and is_due(remedy) and self.progress.task + 1 < remedy.tasks:
                with self._failing(label):
                    self._learners[label].release(self.progress.round + 1, self._downlink(label))

    def _concepts(self) -> list[Concepts]:
        return [self.intake(client).concepts for client in range(len(self._feed.clients))]

    def _labels(self) -> list[str]:
        return [label for label in self._learners if label not in self.progress.errors]

    def _server(self, label: str) -> Record:
        server = self._shelves[label].get(_SERVER)
        assert server is not None
        return server

    def _downlink(self, label: str) -> Downlink:
        return self._servers[label].downlink(self._server(label), self.progress.round + 1)

    @contextmanager
    def _failing(self, label: str) -> Iterator[None]:
        """A method that fails stops, and the others go on."""
        try:
            yield
        except MethodError as error:
            self.progress.errors[label] = str(error)
