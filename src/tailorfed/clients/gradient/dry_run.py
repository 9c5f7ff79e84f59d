"""How much work a round is for each client, found by going through the round without taking its steps."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import Downlink, States
from tailorfed.clients.faults import NOT_THE_METHODS
from tailorfed.clients.gradient.client import GradientClient
from tailorfed.clients.gradient.groups import Caller, Group
from tailorfed.clients.passing import ReadOnlyStates
from tailorfed.core.batch import Batch
from tailorfed.core.keys import seeded_torch
from tailorfed.core.operations import count_operations
from tailorfed.core.plan import Plan
from tailorfed.core.stack import Stack
from tailorfed.core.uplink import Replies
from tailorfed.execute.job import Job
from tailorfed.execute.reference import ReferenceExecutor
from tailorfed.methods.local import Local
from tailorfed.models.placement import Cost, job_cost, place_all

_MOST_ROWS = 256  # in the one step that is counted


@dataclass
class Work:
    steps: int = 0
    rows: int = 0  # in all those steps
    cost: Cost = field(default_factory=Cost)  # of those steps: on the device and, if it offloads, on its edge and link
    bytes_down: int = 0
    bytes_up: int = 0


class _InGroups(ReferenceExecutor):
    stacks_clients = True


class DryRun(GradientClient):
    """It reads the clients' states, and never changes them."""

    def __init__(self, plan: Plan, client_data: ClientData, states: States, per_row: dict[str, float]) -> None:
        """`per_row` is filled with the operations of each kind of step, and may hold those found earlier."""
        if isinstance(plan.method, Local) and not plan.method.is_plain:  # the clock counts one step size's work
            states = ReadOnlyStates(None)
        super().__init__(plan, client_data, states, _InGroups())
        self._per_row = per_row
        self._placements = place_all(plan, client_data.clients)
        self._work: dict[int, Work] = {}

    def measure(self, round: int, clients: Sequence[int], downlink: Downlink) -> dict[int, Work]:
        self._work = defaultdict(Work)
        self.train(round, clients, (), downlink)
        return dict(self._work)

    def _run(self, caller: Caller, jobs: list[tuple[Group, Job]]) -> list[Stack]:
        for group, job in jobs:
            try:
                per_row = self._operations_per_row(job, int(self._plan.model_of[group.clients[0]]))
            except NOT_THE_METHODS:
                raise
            except Exception as error:
                raise caller.failure(group.clients[0], error) from error
            first_step = job.draws.first_step
            rows = np.diff(np.concatenate([[0], np.cumsum(job.draws.counts)])[first_step])
            for client, steps, count in zip(group.clients, np.diff(first_step).tolist(), rows.tolist(), strict=True):
                work = self._work[client]
                work.steps += steps
                work.rows += count
                cost = job_cost(self._plan, self._placements[client], job.phase, count, steps, count * per_row)
                work.cost = Cost(*map(operator.add, work.cost, cost))
        return [job.work for _, job in jobs]

    def _record(self, caller: Caller, group: Group, senders: set[int], replies: Replies) -> None:
        down = group.records["down"].bytes_each()
        up = group.records["reply"].bytes_each()
        for client in group.clients:
            self._work[client].bytes_down = down
            self._work[client].bytes_up = up

    def _operations_per_row(self, job: Job, model: int) -> float:
        """Of a real step on a full batch, made of one row many times over."""
        size = min(job.phase.batch_size or self._plan.training.batch_size, _MOST_ROWS)
        kind = f"{getattr(job.phase.step, '__name__', 'step')} of model {model} on {job.phase.batches} x {size} rows"
        if kind not in self._per_row:
            lane = int(np.flatnonzero(np.diff(job.draws.first_step))[0])
            first = [0] * size
            batches = [
                Batch(x[first], y[first], torch.full_like(s[first], 1 / size), k) for x, y, s, k in job.batches(0)
            ]
            entries = None if job.entries is None else job.entries[[int(job.entry_rows[0, 0, 0])] * size]
            work = job.work.row(lane)
            down = job.down.row(lane)
            with seeded_torch(0):
                self._per_row[kind] = count_operations(lambda: job.take_step(work, down, batches, entries)) / size
        return self._per_row[kind]
