"""The backend for GPUs: a step's graph runs on all lanes at once, so each of its operations is one large one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.stack import Stack
from tailorfed.execute.fast import Prepared
from tailorfed.execute.job import Job
from tailorfed.execute.reference import run_steps
from tailorfed.execute.step_graph import StepGraph, in_order
from tailorfed.execute.trace import Graph, Value, substitute


@dataclass(frozen=True)
class _Program:
    step: StepGraph
    replay: Callable[..., tuple[Tensor, ...]]  # gives only what changes
    changed: list[int]


class StackedBackend:
    scoring_rows = 128

    def compile(self, step: StepGraph) -> _Program:
        graph = step.graph
        changed = [number for number, value in enumerate(graph.outputs) if value is not graph.inputs[number]]
        return _Program(step, _replayer(graph, [graph.outputs[number] for number in changed]), changed)

    def run(self, jobs: Sequence[tuple[Job, Prepared]]) -> list[Stack]:
        return [_run_job(job, prepared) for job, prepared in jobs]

    def close(self) -> None:
        pass


def _replayer(graph: Graph, outputs: list[Value]) -> Callable[..., tuple[Tensor, ...]]:
    def replay(*inputs: Tensor) -> tuple[Tensor, ...]:
        known: dict[Value | None, Tensor] = dict(zip(graph.inputs, inputs, strict=True))

        def tensor_of(value: Value) -> Tensor:
            return known[value] if value.constant is None else value.constant

        for node in graph.nodes:
            args, kwargs = substitute((node.args, node.kwargs), Value, tensor_of)
            results = _STACKABLE.get(node.op, node.op)(*args, **kwargs)
            known.update(zip(node.results, [results] if isinstance(results, Tensor) else results, strict=True))
        return tuple(map(tensor_of, outputs))

    return replay


def _batch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *rest: float
) -> tuple[Tensor, ...]:
    mean, variance = mean.clone(), variance.clone()
    return (*torch.ops.aten.native_batch_norm(x, weight, bias, mean, variance, *rest), mean, variance)


# Stacking may lay tensors out otherwise than the trace saw them, and `vmap` has no rule for the pure batch norm.
_STACKABLE: dict[object, Callable[..., Any]] = {
    torch.ops.aten.view.default: torch.reshape,
    torch.ops.aten._unsafe_view.default: torch.reshape,
    torch.ops.aten._native_batch_norm_legit_functional.default: _batch_norm,
}


def _run_job(job: Job, prepared: Prepared) -> Stack:
    program: _Program = prepared.program
    written = {number: job.work.expanded(number).clone() for number in program.changed if number < program.step.work}
    work = job.work.replacing(written)
    first, lengths = job.draws.first_step[:-1], np.diff(job.draws.first_step)
    for turn in range(lengths.max() if program.changed else 0):
        lanes = np.flatnonzero(lengths > turn)
        is_whole = prepared.pads | (job.draws.counts[first[lanes] + turn] == prepared.width)
        if is_whole.any():
            _step_together(job, program, work, written, lanes[is_whole], first[lanes[is_whole]] + turn)
        for lane in lanes[~is_whole].tolist():
            result = in_order(run_steps(job, lane, work.row(lane), [first[lane] + turn]), work.layout)
            for number, tensor in written.items():
                tensor[lane] = result[number]
    return work


def _step_together(
    job: Job, program: _Program, work: Stack, written: dict[int, Tensor], lanes: np.ndarray, steps: np.ndarray
) -> None:
    (x, y), width = job.examples, program.step.width

    def placed(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(x.device)

    # Clients come longest first, so those still training are usually the first few, which is a view.
    chosen = slice(len(lanes)) if lanes[-1] == len(lanes) - 1 else placed(lanes)
    columns = np.minimum(np.arange(width), job.rows.shape[2] - 1)
    counts = job.draws.counts[steps, None]
    is_real = np.arange(width) < counts
    share, rows, keys = (
        placed(is_real / counts).to(job.share_type),
        placed(job.rows[steps][..., columns]),
        placed(job.draws.keys[steps]),
    )
    entry_rows = None if job.entries is None else job.entry_rows[steps, 0][:, columns]

    inputs = [work.expanded(number)[chosen] for number in range(len(work.tensors))]
    inputs += [] if job.entries is None or entry_rows is None else [job.entries[placed(entry_rows)]]
    inputs += [job.down.expanded(number)[chosen] for number in range(len(job.down.tensors))]
    for slot in range(program.step.batches):
        inputs += [x[rows[:, slot]], y[rows[:, slot]], share, keys[:, slot]]
    with torch.no_grad():
        results: Sequence[Tensor] = torch.vmap(program.replay)(*inputs)
    # A result may be a view of an input that is about to be overwritten.
    held = {tensor.untyped_storage().data_ptr() for tensor in written.values()}
    results = [result.clone() if result.untyped_storage().data_ptr() in held else result for result in results]
    for number, result in zip(program.changed, results, strict=True):
        if number in written:
            written[number][chosen] = result
        elif job.entries is not None and entry_rows is not None:
            job.entries[placed(entry_rows[is_real])] = result.flatten(0, 1)[placed(np.flatnonzero(is_real))]
