"""The reference executor: one client and one step at a time, with plain autograd. It runs any module."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from tailorfed.core.keys import seeded_torch
from tailorfed.core.record import Record
from tailorfed.execute.job import Job, JobError


class ReferenceExecutor:
    def __init__(self) -> None:
        self.fallbacks: list[str] = []

    def run(self, jobs: Sequence[Job]) -> list[Record]:
        return [run_job(job) for job in jobs]

    def close(self) -> None:
        pass


def run_job(job: Job) -> Record:
    with seeded_torch(int(job.draws.keys[0])):  # for randomness other than dropout
        return run_steps(job, job.work, range(job.steps))


def run_steps(job: Job, work: Record, steps: range) -> Record:
    field = job.phase.per_row
    try:
        if field is None:
            for step in steps:
                work = job.take_step(work, job.down, job.batches(step))
            return work
        entries = getattr(work, field).clone()
        for step in steps:
            positions = torch.from_numpy(job.draws.positions[step, 0, : job.draws.counts[step]])
            work = job.take_step(work.but(**{field: entries[positions]}), job.down, job.batches(step))
            entries[positions] = getattr(work, field)
        return work.but(**{field: entries})
    except Exception as error:
        raise JobError(job.client) from error
