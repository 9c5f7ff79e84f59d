"""The asynchronous schedule in a simulation.

When replies arrive does not depend on what they hold. So a round first plays out on the clock, and only then trains
the jobs whose replies count: in few calls, each client from the message that it got, however old that is by then.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import astuple
from itertools import count, filterfalse
from typing import NamedTuple

import numpy as np
import torch

from tailorfed.clients.contract import Downlink, FitRequest, Work
from tailorfed.clients.faults import settled
from tailorfed.clients.gradient.client import wave_size
from tailorfed.clients.passing import kept_apart
from tailorfed.core.record import Record
from tailorfed.core.schedules import Asynchronous
from tailorfed.core.stack import stack_rows
from tailorfed.core.tree import flatten, map_leaves, unflatten
from tailorfed.engine.arrivals import Updater, arranged
from tailorfed.engine.clock import Job
from tailorfed.engine.rounds import Rounds

# Owners in the checkpoint, beside the clients and the server. Their records have no rounds, so none is kept as best.
_BUFFER = -2
_FIRST_MESSAGE = -3
_MEASURED_TOGETHER = 16  # up to this many clients for each arrival, measuring all is quicker than each when it starts


class _Arrival(NamedTuple):
    client: int
    version: int  # that it started from
    staleness: int


class AsTheyArrive(Rounds):
    """Its own progress holds the jobs `under_way`, the number of `starts`, and the `owners` of old messages."""

    def train_round(self, cohort: Sequence[int] | None = None) -> None:
        updater = Updater(self._plan)
        checkpoint = self._checkpoint
        state = (checkpoint.get(_BUFFER, 0) or updater.initial()).but(server=checkpoint.server(self.progress.turn))
        with self._next_round():
            arrivals = self._play(state, updater.downlink(state), cohort)
            still_needed = {version for version, _ in self._own["under_way"]}
            needed = still_needed | {arrival.version for arrival in arrivals}
            owners = dict(self._own.get("owners", ()))
            free = filterfalse(set(owners.values()).__contains__, count(_FIRST_MESSAGE, -1))
            replies: dict[int, Record] = {}
            for number, arrival in enumerate(arrivals):
                if (version := int(state.version)) in needed and version not in owners:
                    owners[version] = next(free)
                    checkpoint.put(owners[version], 0, settled(updater.downlink(state).shared))
                if number not in replies:
                    replies |= self._train(self._ready(arrivals, number, replies, version), owners)
                message = self._message(owners[arrival.version])
                state = updater.take(state, replies.pop(number), message, arrival.staleness)
            self._own["owners"] = [pair for pair in owners.items() if pair[0] in still_needed]
            checkpoint.put_server(self.progress.turn, state.server)
            checkpoint.put(_BUFFER, 0, state.but(server=Record()))

    def _play(self, state: Record, downlink: Downlink, cohort: Sequence[int] | None) -> list[_Arrival]:
        """Runs the clock until a round's worth of replies has counted."""
        schedule = self._plan.schedule
        clock = self._clock
        own = self._own
        names = self._federation.clients
        assert isinstance(schedule, Asynchronous) and clock
        tally = clock.tally
        able = self._trainable if cohort is None else np.asarray(cohort)
        wanted = min(self._plan.sample or len(able), len(able))
        jobs = [(version, Job(*job)) for version, job in own.get("under_way", ())]
        queue = sorted((job.end, names[job.client], version, job) for version, job in jobs)
        is_idle = np.ones(len(names), bool)
        is_idle[[job.client for _, job in jobs]] = False
        work_of = self._measurer(able, wanted, downlink)
        starts = own.get("starts", 0)
        arrivals: list[_Arrival] = []
        while len(arrivals) < wanted:
            version = int(state.version) + (int(state.waiting) + len(arrivals)) // (schedule.buffer or 1)
            free = schedule.at_once(wanted) - len(queue)
            if free > 0 and (not queue or queue[0][0] > tally.seconds):  # what arrives together is taken together
                starts += 1
                for client in clock.shuffled(clock.online(able[is_idle[able]], tally.seconds), starts)[:free].tolist():
                    job = clock.start(client, work_of(client), tally.seconds, starts)
                    is_idle[client] = False
                    heapq.heappush(queue, (job.end, names[client], version, job))
            tally.seconds, _, started, job = heapq.heappop(queue)
            is_idle[job.client] = True
            if job.lost:
                tally.lost += 1
                continue
            clock.receive(job)
            if schedule.accepts(version - started):
                clock.count(job.client, version - started)
                arrivals.append(_Arrival(job.client, started, version - started))
            else:
                tally.stale += 1
        own.update(starts=starts, under_way=[(version, astuple(job)) for _, _, version, job in queue])
        return arrivals

    def _measurer(self, able: np.ndarray, arrivals: int, downlink: Downlink) -> Callable[[int], Work]:
        """A client's work as of the round's beginning."""
        turn = self.progress.turn + 1
        known = self._measure(turn, able.tolist(), downlink) if len(able) <= _MEASURED_TOGETHER * arrivals else {}

        def work_of(client: int) -> Work:
            if client not in known:
                known.update(self._measure(turn, [client], downlink))
            return known[client]

        return work_of

    def _ready(
        self, arrivals: list[_Arrival], first: int, done: dict[int, Record], version: int
    ) -> dict[int, _Arrival]:
        """The jobs that can train now: their messages exist, and their clients' earlier jobs have trained."""
        ready = {}
        seen = set()
        most = wave_size(self._plan)
        for number in range(first, min(first + most, len(arrivals))):
            arrival = arrivals[number]
            if number not in done:
                if arrival.version <= version and arrival.client not in seen:
                    ready[number] = arrival
                seen.add(arrival.client)
        return ready

    def _train(self, jobs: dict[int, _Arrival], owners: dict[int, int]) -> dict[int, Record]:
        messages = {version: self._message(owners[version]) for version in {job.version for job in jobs.values()}}
        message_of = {job.client: messages[job.version] for job in jobs.values()}
        clients = sorted(message_of)

        def each(some: Sequence[int]) -> Record:
            layout = flatten(message_of[some[0]]).layout
            rows = [arranged(message_of[client], layout) for client in some]
            return unflatten(map(stack_rows, zip(*rows, strict=True)), layout)

        downlink = (
            Downlink(message_of[clients[0]], lambda _: Record()) if len(messages) == 1 else Downlink(Record(), each)
        )
        self.progress.turn += 1
        apart = kept_apart(self._method.uplink)
        stacked = self._runtime.fit(FitRequest(self.progress.turn, clients, clients, downlink, apart)).combined()
        row_of = {client: row for row, client in enumerate(clients)}
        return {number: _row(stacked, row_of[job.client]) for number, job in jobs.items()}

    def _message(self, owner: int) -> Record:
        message = self._checkpoint.get(owner, 0)
        assert message is not None
        return message


def _row(stacked: Record, row: int) -> Record:
    return map_leaves(lambda tensor: torch.select(tensor, 0, row), stacked)
