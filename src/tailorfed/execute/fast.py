"""The fast executor: each step is traced once and compiled, and clients run side by side on threads."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from tailorfed.core.record import Record
from tailorfed.core.tree import flatten
from tailorfed.execute.compiled_step import CompiledStep, compile_step
from tailorfed.execute.job import Job, JobError
from tailorfed.execute.reference import run_job, run_steps
from tailorfed.execute.trace import UntraceableError

_MOST_COMPILED_STEPS = 64


class FastExecutor:
    def __init__(self, threads: int) -> None:
        self.fallbacks: list[str] = []
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, "tailorfed", initializer=_prepare_thread)
        self._steps: dict[Hashable, CompiledStep | None] = {}
        self._module_lock = threading.Lock()
        self._closed = False

    def run(self, jobs: Sequence[Job]) -> list[Record]:
        results: dict[int, Record] = {}
        waiting = []
        for number, job in enumerate(jobs):
            if step := self._step_for(job):
                waiting.append((number, job, step))
            else:
                results[number] = run_job(job)
        waiting.sort(key=lambda item: item[1].steps)  # the longest is taken first, so that the threads end together

        def work_through() -> None:
            while not self._closed:
                try:
                    number, job, step = waiting.pop()
                except IndexError:
                    return
                results[number] = self._run_compiled(job, step)

        running = [self._pool.submit(work_through) for _ in range(min(self._threads, len(waiting)))]
        for thread in running:
            thread.result()
        return [results[number] for number in range(len(jobs))]

    def close(self) -> None:
        self._closed = True
        self._pool.shutdown()

    def _run_compiled(self, job: Job, step: CompiledStep) -> Record:
        short = [] if step.pads else np.flatnonzero(job.draws.counts < step.width).tolist()
        work, start = job.work, 0
        for end in [*short, job.steps]:
            if end > start:
                work = step.run(job, work, range(start, end))
            if end < job.steps:
                with self._module_lock:
                    work = run_steps(job, work, range(end, end + 1))
            start = end + 1
        return work

    def _step_for(self, job: Job) -> CompiledStep | None:
        width = _batch_width(job)
        key = (job.phase.step, job.context, job.phase.per_row, job.phase.batches, width, _shapes(job))
        if key not in self._steps:
            try:
                if len(self._steps) >= _MOST_COMPILED_STEPS:
                    raise UntraceableError("its shapes or its step keep changing")
                self._steps[key] = compile_step(job, width)
            except Exception as error:  # a failure to compile must never fail a run
                self._note_fallback(error.__cause__ or error if isinstance(error, JobError) else error)
                if len(self._steps) >= _MOST_COMPILED_STEPS:
                    return None
                self._steps[key] = None
        return self._steps[key]

    def _note_fallback(self, error: BaseException) -> None:
        reason = str(error) if isinstance(error, UntraceableError) else f"{type(error).__name__}: {error}"
        if reason not in self.fallbacks:
            self.fallbacks.append(reason)


def _prepare_thread() -> None:
    torch.set_flush_denormal(True)  # arithmetic on numbers near 1e-38 is many times slower


def _batch_width(job: Job) -> int:
    """The run's batch size, or for a client far smaller than that one of a few smaller widths."""
    size, width = job.phase.batch_size or job.context.training.batch_size, 32
    while width < job.draws.positions.shape[2]:
        width *= 4
    return min(size, width)


def _shapes(job: Job) -> Hashable:
    work, (x, y) = job.work, job.examples
    if field := job.phase.per_row:
        work = work.but(**{field: getattr(work, field)[:1]})
    tensors, layout = flatten(Record(work=work, down=job.down))
    return layout, tuple([(tensor.shape, tensor.dtype) for tensor in tensors]), x.shape[1:], x.dtype, y.dtype
