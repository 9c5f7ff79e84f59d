"""The reference executor: one client and one step at a time, with plain autograd. It runs any module."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch

from tailorfed.core.tensors.keys import seeded_torch
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.core.tensors.tree import flatten, map_leaves
from tailorfed.execute.job import Job, JobError


class ReferenceExecutor:
    stacks_clients = False
    scoring_rows = 256

    def __init__(self) -> None:
        self.fallbacks: list[str] = []

    def run(self, jobs: Sequence[Job]) -> list[Stack]:
        return list(map(run_job, jobs))

    def close(self) -> None:
        pass


def run_job(job: Job) -> Stack:
    results = []
    for lane in range(job.lanes):
        steps = job.steps(lane)
        work = job.work.row(lane)
        if job.clients:  # its tensors are shared with other clients, and a user's step may change them in place
            work = map_leaves(torch.clone, work)
        with seeded_torch(int(job.draws.keys[steps[0], 0]) if steps else 0):  # for randomness other than dropout
            results.append(flatten(run_steps(job, lane, work, steps)))
    return Stack.of_rows([tensors for tensors, _ in results], results[0][1])


def run_steps(job: Job, lane: int, work: Record, steps: Iterable[int]) -> Record:
    down = job.down.row(lane)
    try:
        for step in steps:
            if job.entries is None:
                work, _ = job.take_step(work, down, job.batches(step), None)
            else:
                rows = torch.from_numpy(job.entry_rows[step, 0, : job.draws.counts[step]])
                work, entries = job.take_step(work, down, job.batches(step), job.entries[rows])
                assert entries is not None
                job.entries[rows] = entries
    except Exception as error:
        raise JobError(job, lane) from error
    return work
