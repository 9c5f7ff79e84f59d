"""Puts remedies into any method's steps, through the context that the steps are given."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from tailorfed.core.contract.context import StepContext
from tailorfed.core.model.architecture import Architecture, Pass
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors.record import Net, Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.core.tensors.weights import Weights
from tailorfed.execute.job import Executor, Job, JobError
from tailorfed.streams.remedies.remedy import Remedy


class RemedyExecutor:
    """Wraps an executor so that each step has the remedies. Their step inputs must be in `down.remedies`.

    Args:
        executor: Runs the changed steps.
        remedies: Those that act in steps.
        users_model: The model without any parameters that a remedy has added.
    """

    def __init__(self, executor: Executor, remedies: Sequence[Remedy], users_model: Architecture) -> None:
        self._executor = executor
        self._remedies = tuple(remedies)
        self._users_model = users_model
        self.stacks_clients = executor.stacks_clients
        self.scoring_rows = executor.scoring_rows
        self.fallbacks = executor.fallbacks

    def run(self, jobs: Sequence[Job]) -> list[Stack]:
        changed_jobs = []
        for job in jobs:
            step = _StepWithRemedies(job.phase.step, self._remedies, self._users_model)
            changed_jobs.append(replace(job, phase=replace(job.phase, step=step)))
        try:
            return self._executor.run(changed_jobs)
        except JobError as error:
            failed = next(job for job, changed in zip(jobs, changed_jobs, strict=True) if changed is error.job)
            raise JobError(failed, error.lane) from error.__cause__

    def close(self) -> None:
        """Does nothing, since whoever started the wrapped executor closes it."""


@dataclass(frozen=True)
class _StepWithRemedies:
    """A step that compares equal from round to round, so that it is compiled only once."""

    step: Callable[..., Record]
    remedies: tuple[Remedy, ...]
    users_model: Architecture

    def __call__(self, work: Record, down: Record, batch: Any, c: StepContext) -> Record:
        with_inputs = [(remedy, getattr(down.remedies, remedy.name)) for remedy in self.remedies]
        model = c.model
        for remedy, inputs in with_inputs:
            model = remedy.model_in_step(inputs, model, self.users_model)
        return self.step(work, down, batch, _ContextWithPenalties(c, model, with_inputs))


class _ContextWithPenalties(StepContext):
    def __init__(self, c: StepContext, model: Architecture, with_inputs: Sequence[tuple[Remedy, Record]]) -> None:
        super().__init__(model, c.training, c.problem)
        self._with_inputs = with_inputs

    def grad(
        self, net: Net, batch: Batch, loss: Callable[[Pass], Tensor] | None = None, only: Collection[str] | None = None
    ) -> tuple[Weights, Net]:
        def with_penalties(run: Pass) -> Tensor:
            total = loss(run) if loss else self.loss(run.outputs, batch)
            for remedy, inputs in self._with_inputs:
                total = total + remedy.penalty(inputs, run, net, batch, self)
            return total

        return super().grad(net, batch, with_penalties, only)
