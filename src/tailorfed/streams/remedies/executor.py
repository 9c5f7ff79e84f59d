"""Putting remedies into any method's steps, through the context that those are given."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from tailorfed.core.architecture import Architecture, Pass
from tailorfed.core.batch import Batch
from tailorfed.core.context import StepContext
from tailorfed.core.record import Net, Record
from tailorfed.core.stack import Stack
from tailorfed.core.weights import Weights
from tailorfed.execute.job import Executor, Job, JobError
from tailorfed.streams.remedies.remedy import Remedy
from tailorfed.streams.remedies.tasks import TaskRemedy


class RemedyExecutor:
    """An executor whose steps have the remedies. What those are `given` comes in `down.remedies`."""

    def __init__(self, executor: Executor, remedies: Sequence[Remedy], plain: Architecture) -> None:
        self._executor = executor
        self._remedies = tuple(remedies)
        self._plain = plain
        self.stacks_clients = executor.stacks_clients
        self.scoring_rows = executor.scoring_rows
        self.fallbacks = executor.fallbacks

    def run(self, jobs: Sequence[Job]) -> list[Stack]:
        steps = [_Step(job.phase.step, self._remedies, self._plain) for job in jobs]
        changed = [replace(job, phase=replace(job.phase, step=step)) for job, step in zip(jobs, steps, strict=True)]
        try:
            return self._executor.run(changed)
        except JobError as error:
            job = next(job for job, own in zip(jobs, changed, strict=True) if own is error.job)
            raise JobError(job, error.lane) from error.__cause__

    def close(self) -> None:
        """The executor is its starter's to close."""


@dataclass(frozen=True)
class _Step:
    """Equal from round to round, so that it is compiled once."""

    step: Callable[..., Record]
    remedies: tuple[Remedy, ...]
    plain: Architecture

    def __call__(self, work: Record, down: Record, batch: Any, c: StepContext) -> Record:
        given = [(remedy, getattr(down.remedies, remedy.name)) for remedy in self.remedies]
        model: Any = c.model
        for remedy, now in given:
            model = _Viewed(c.model, self.plain, remedy, now) if isinstance(remedy, TaskRemedy) else model
        return self.step(work, down, batch, _Context(c, model, given))


class _Context(StepContext):
    def __init__(self, c: StepContext, model: Architecture, given: Sequence[tuple[Remedy, Record]]) -> None:
        super().__init__(model, c.training, c.problem)
        self._given = given

    def grad(
        self, net: Net, batch: Batch, loss: Callable[[Pass], Tensor] | None = None, only: Collection[str] | None = None
    ) -> tuple[Weights, Net]:
        def with_penalties(run: Pass) -> Tensor:
            total = loss(run) if loss else self.loss(run.outputs, batch)
            for remedy, given in self._given:
                total = total + remedy.penalty(given, run, net, batch, self)
            return total

        return super().grad(net, batch, with_penalties, only)


class _Viewed:
    """An architecture that runs on what a remedy makes of the weights."""

    outputs = Architecture.outputs
    features = Architecture.features

    def __init__(self, model: Architecture, plain: Architecture, remedy: TaskRemedy, now: Record) -> None:
        self._model = model
        self._plain = plain
        self._remedy = remedy
        self._now = now

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def run(self, params: Weights, buffers: Weights, x: Tensor, *, train: bool, key: Tensor | None = None) -> Pass:
        change = params.only(self._model.trainable) - self._model.initial
        seen = params | self._remedy.view(self._now, change, self._plain, key)
        return self._model.run(seen, buffers, x, train=train, key=key)._replace(params=params)
