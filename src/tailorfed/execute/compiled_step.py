"""Compiling a job's step, and proving on made-up values that the result can be trusted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.batch import Batch, Examples
from tailorfed.core.phase import Draws
from tailorfed.core.record import Record
from tailorfed.core.tree import flatten, paths, unflatten
from tailorfed.execute.job import Job
from tailorfed.execute.native.program import Program
from tailorfed.execute.reference import run_steps
from tailorfed.execute.trace import UntraceableError, trace


@dataclass(frozen=True)
class CompiledStep:
    program: Program
    width: int  # rows in a batch
    pads: bool  # whether shorter batches may be padded: rows do not affect each other

    def run(self, job: Job, work: Record, steps: range) -> Record:
        tensors, layout = flatten(work)
        state = [*tensors, *flatten(job.down)[0]]
        return unflatten(self.program.run(state, job.examples, job.draws, job.phase.subset, steps), layout)


def compile_step(job: Job, width: int) -> CompiledStep:
    """Raises `UntraceableError`, or whatever the step itself raises."""
    example = _trial_job(job, width, width, seed=0)
    work, work_layout = flatten(example.work)
    down, down_layout = flatten(example.down)
    state_size = len(work) + len(down)

    def flat_step(inputs: list[Tensor]) -> list[Tensor]:
        batches = [Batch(*inputs[start : start + 4]) for start in range(state_size, len(inputs), 4)]
        result = job.take_step(unflatten(inputs, work_layout), unflatten(inputs[len(work) :], down_layout), batches)
        return _in_order(result, example.work)

    graph = trace(flat_step, [*work, *down, *(tensor for batch in example.batches(0) for tensor in batch)])
    entries = None if job.phase.per_row is None else paths(work_layout).index(job.phase.per_row)
    step = CompiledStep(Program(graph, job.phase.batches, entries), width, pads=False)
    if not _agrees(step, _trial_job(job, width, width, seed=1)):
        raise UntraceableError("its trace gives other results than it does itself")
    return replace(step, pads=width == 1 or _ignores_padding(step, _trial_job(job, width, max(width - 2, 1), seed=2)))


def _in_order(result: Record, work: Record) -> list[Tensor]:
    """The tensors of `result`, in the order of their namesakes in `work`."""
    (new, new_layout), (old, old_layout) = flatten(result), flatten(work)
    by_name, names = dict(zip(paths(new_layout), new, strict=True)), paths(old_layout)
    if by_name.keys() != set(names):
        raise UntraceableError("a step adds or removes fields of its work")
    for name, tensor in zip(names, old, strict=True):
        if (by_name[name].shape, by_name[name].dtype) != (tensor.shape, tensor.dtype):
            raise UntraceableError(f"a step changes the shape or type of {name}")
    return [by_name[name] for name in names]


def _trial_job(job: Job, width: int, count: int, seed: int) -> Job:
    """One step on `count` rows, with every float disturbed: at the real start, many terms are exactly zero."""
    generator = torch.Generator().manual_seed(seed)

    def disturbed(tensor: Tensor, by: float = 0.01) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        return tensor + by * torch.rand(tensor.shape, generator=generator, dtype=tensor.dtype)

    rows = torch.arange(width) + seed
    x, y = (values[rows % len(values)] for values in job.examples)
    work = job.work
    if field := job.phase.per_row:
        work = work.but(**{field: getattr(work, field)[rows % len(getattr(work, field))]})
    tensors, layout = flatten(Record(work=work, down=job.down))
    made_up = unflatten(map(disturbed, tensors), layout)
    batches = np.arange(job.phase.batches)
    positions = (np.arange(width) + batches[:, None]) % width
    draws = Draws(positions[None].copy(), np.array([count]), batches + 1000 * seed)
    examples = Examples(disturbed(x, 0.5), disturbed(y, 0.5))
    return Job(job.client, replace(job.phase, subset=None), made_up.work, made_up.down, examples, draws, job.context)


def _agrees(step: CompiledStep, job: Job) -> bool:
    start = flatten(job.work)[0]
    expected = _in_order(run_steps(job, job.work, range(1)), job.work)
    found = flatten(step.run(job, job.work, range(1)))[0]
    return all(map(_close, start, expected, found))


def _close(start: Tensor, expected: Tensor, found: Tensor) -> bool:
    if not expected.is_floating_point():
        return torch.equal(expected, found)
    # Loose enough for a ReLU that rounding tips the other way, and far tighter than a wrong formula comes.
    return bool((found - expected).norm() <= 0.02 * (expected - start).norm() + 1e-6 * expected.norm() + 1e-7)


def _ignores_padding(step: CompiledStep, job: Job) -> bool:
    """Whether rows of share 0 leave no trace at all, and the padded step is the unpadded one."""
    count, field = int(job.draws.counts[0]), job.phase.per_row

    def padded_with(number: int) -> Sequence[Tensor]:
        def pad(values: Tensor, filler: float) -> Tensor:
            return torch.cat([values[:count], values.new_full((step.width - count, *values.shape[1:]), filler)])

        batches = [Batch(pad(x, number), pad(y, number), pad(share, 0), key) for x, y, share, key in job.batches(0)]
        work = job.work.but(**{field: pad(getattr(job.work, field), number)}) if field else job.work
        result = job.take_step(work, job.down, batches)
        return flatten(result.but(**{field: getattr(result, field)[:count]}) if field else result)[0]

    return all(map(torch.equal, padded_with(0), padded_with(1))) and _agrees(step, job)
