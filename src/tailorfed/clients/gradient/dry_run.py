"""Counting the work of gradient steps for the simulated clock, without taking them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from tailorfed.clients.contract import Workload
from tailorfed.clients.faults import RUN_STOPPING_ERRORS
from tailorfed.core.contract.method import Method
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.planning.plan import Plan
from tailorfed.core.steps.batch import Batch
from tailorfed.core.steps.draws import draw_batches
from tailorfed.core.steps.phase import Phase
from tailorfed.core.steps.training import Training
from tailorfed.core.tensors.keys import seeded_torch
from tailorfed.core.tensors.operations import count_operations
from tailorfed.core.tensors.stack import Stack
from tailorfed.execute.job import Job, JobError
from tailorfed.execute.reference import ReferenceExecutor
from tailorfed.models.offloading.placement import Cost, job_cost, place_all

_MOST_ROWS = 256  # in the one step that is counted


def operations_per_row(model: Architecture) -> float:
    """Returns what a plain gradient step costs for each row. The backward pass takes twice the forward one."""
    return 3 * count_operations(partial(model.outputs, model.initial, model.example)) / len(model.example)


def plain_work(training: Training, sizes: np.ndarray, per_row: float) -> Workload:
    """Returns the work of one round of plain steps on each of several sets of rows, which have these sizes."""
    draws = draw_batches(Phase(Method().step), training, sizes, np.zeros_like(sizes), 0)
    rows = int(draws.counts.sum())
    return Workload(len(draws.counts), rows, Cost(rows * per_row))


class StepCounter(ReferenceExecutor):
    """An executor that adds each job to its clients' work."""

    stacks_clients = True

    def __init__(self, plan: Plan, clients: Sequence[str]) -> None:
        super().__init__()
        self._plan = plan
        self._placements = place_all(plan, clients)
        self._per_row: dict[str, float] = {}
        self._work: dict[int, Workload] = {}

    def start(self, per_row: dict[str, float]) -> dict[int, Workload]:
        """Returns a new count, which the jobs from now on add to. `per_row` is as in `Client.count_work`."""
        self._per_row = per_row
        self._work = defaultdict(Workload)
        return self._work

    def run(self, jobs: Sequence[Job]) -> list[Stack]:
        for job in jobs:
            try:
                per_row = self._operations_per_row(job)
            except RUN_STOPPING_ERRORS:
                raise
            except Exception as error:
                raise JobError(job, 0) from error
            first_step = job.draws.first_step
            rows = np.diff(np.concatenate([[0], np.cumsum(job.draws.counts)])[first_step])
            for client, steps, count in zip(job.clients, np.diff(first_step).tolist(), rows.tolist(), strict=True):
                cost = job_cost(self._plan, self._placements[client], job.phase, count, steps, count * per_row)
                self._work[client] += Workload(steps, count, cost)
        return [job.work for job in jobs]

    def _operations_per_row(self, job: Job) -> float:
        """Counts a real step on a full batch, which is made of one row many times over."""
        model = int(self._plan.model_of[job.clients[0]])
        size = min(job.phase.batch_size or self._plan.training.batch_size, _MOST_ROWS)
        kind = f"{getattr(job.phase.step, '__name__', 'step')} of model {model} on {job.phase.batches} x {size} rows"
        if kind not in self._per_row:
            lane = int(np.flatnonzero(np.diff(job.draws.first_step))[0])
            first = [0] * size
            batches = [
                Batch(x[first], y[first], torch.full_like(share[first], 1 / size), key)
                for x, y, share, key in job.batches(0)
            ]
            entries = None if job.entries is None else job.entries[[int(job.entry_rows[0, 0, 0])] * size]
            work = job.work.row(lane)
            down = job.down.row(lane)
            with seeded_torch(0):
                self._per_row[kind] = count_operations(lambda: job.take_step(work, down, batches, entries)) / size
        return self._per_row[kind]
