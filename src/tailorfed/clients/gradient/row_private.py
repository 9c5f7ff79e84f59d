"""The clients' side of a round under row-level privacy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailorfed.clients.client_data import ClientData, Split
from tailorfed.clients.contract import Downlink, HeldOut, ModelSink, States
from tailorfed.clients.faults import NOT_THE_METHODS, settled_rows
from tailorfed.clients.gradient.client import GradientClient
from tailorfed.clients.gradient.groups import Caller, Group
from tailorfed.core.batch import Batch, Examples
from tailorfed.core.context import ClientContext, StepContext
from tailorfed.core.draws import draw_batches
from tailorfed.core.method import Method
from tailorfed.core.phase import Phase
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.stack import Stack
from tailorfed.core.tree import flatten
from tailorfed.core.uplink import Replies
from tailorfed.execute.job import Executor, Job
from tailorfed.privacy import accounting
from tailorfed.privacy.row_gradients import (
    SEALED_ROWS,
    NoisyContext,
    SealedContext,
    is_private,
    private_step,
    sampling_rate,
)
from tailorfed.privacy.trials import has_personal_phase

_REFIT_EPOCHS = 20
_SETTLING_STEPS, _SETTLING_LR = 40, 0.25  # of the run's step size


class RowPrivateClient(GradientClient):
    """It trains with the rows sealed. Models are made by an ordinary worker, since they never leave."""

    def __init__(self, plan: Plan, client_data: ClientData, states: States, executor: Executor) -> None:
        assert plan.protection and plan.protection.of_rows
        super().__init__(plan, replace(client_data, train=_SealedSplit(**vars(client_data.train))), states, executor)
        self._budget = plan.protection.of_rows
        self._rows = client_data.train
        self._scorer = GradientClient(replace(plan, method=_as_scored(plan)), client_data, states, executor)
        self._noisy: dict[int, NoisyContext] = {}
        if self._budget.rows:
            self._sizes = np.array(self._budget.rows)

    def _record(self, caller: Caller, group: Group, senders: set[int], replies: Replies) -> None:
        """A personal model that diverges fails when it is scored. Withholding the reply would tell of the rows."""
        state = group.records["state"]
        super()._record(caller, group.having(state=Stack.shared(Record(), state.size)), senders, replies)
        if state.tensors:
            for client, own in zip(group.clients, settled_rows(state), strict=True):
                self._states.put(client, caller.round, own)

    def _job(self, caller: Caller, group: Group, number: int) -> Job:
        job = super()._job(caller, group, number)
        if not is_private(job.phase):
            return job
        sizes = self._sizes[list(group.clients)]  # only the number of steps is used, which must follow the noised count
        return replace(job, draws=draw_batches(job.phase, self._plan.training, sizes, sizes, 0))

    def score(
        self,
        round: int,
        clients: Sequence[int],
        downlink: Downlink,
        splits: Sequence[HeldOut],
        sink: ModelSink | None = None,
    ) -> list[np.ndarray]:
        return self._scorer.score(round, clients, downlink, splits, sink)

    def _run_phases(self, caller: Caller, groups: list[Group]) -> list[Group]:
        self._noisy = {}
        for group in groups:
            for client, count in zip(group.clients, self._gradients(caller, group).tolist(), strict=True):
                if size := int(self._sizes[client]):
                    rate = sampling_rate(size, self._plan.training.batch_size)
                    noise = accounting.row_noise(self._budget, rate, max(count, 1))
                    rows = self._rows.of(client)
                    self._noisy[client] = NoisyContext(group.context, rows, size, self._budget.clip, noise, count)
        return super()._run_phases(caller, groups)

    def _gradients(self, caller: Caller, group: Group) -> np.ndarray:
        """How many each client is about to take."""
        sizes = self._sizes[list(group.clients)]
        counts = np.zeros_like(sizes)
        work = group.records["work"].row(0)
        down = group.records["down"].row(0)
        for phase in filter(is_private, group.phases):
            counter = SealedContext(group.context)
            self._steps(caller, group.clients[0], phase, work, down, counter, 1)
            counts += counter.gradients * np.diff(draw_batches(phase, self._plan.training, sizes, sizes, 0).first_step)
        return counts

    def _run(self, caller: Caller, jobs: list[tuple[Group, Job]]) -> list[Stack]:
        plain = iter(super()._run(caller, [pair for pair in jobs if not is_private(pair[1].phase)]))
        return [self._run_privately(caller, job) if is_private(job.phase) else next(plain) for _, job in jobs]

    def _run_privately(self, caller: Caller, job: Job) -> Stack:
        results = []
        for lane, client in enumerate(job.clients):
            work = job.work.row(lane)
            if steps := len(job.steps(lane)):
                work = self._steps(caller, client, job.phase, work, job.down.row(lane), self._noisy[client], steps)
            results.append(flatten(work))
        return Stack.of_rows([tensors for tensors, _ in results], results[0].layout)

    def _steps(
        self, caller: Caller, client: int, phase: Phase, work: Record, down: Record, c: SealedContext, steps: int
    ) -> Record:
        try:
            for _ in range(steps):
                work = private_step(phase, work, down, c)
        except NOT_THE_METHODS:
            raise
        except Exception as error:
            raise caller.failure(client, error) from error
        return work


class _SealedSplit(Split):
    def of(self, client: int) -> Examples:
        return SEALED_ROWS


def _as_scored(plan: Plan) -> Method:
    method = plan.method
    if method.mixed_models:
        return method
    if method.personal(plan.models[0]):
        return _Refitted(method)
    return _Settled(method) if has_personal_phase(plan) else method


@dataclass(frozen=True)
class _Settled(Method):
    """No round can be chosen by its score, so a model that learns without noise would be as its last batch left it.

    It ends with small steps on full batches instead.
    """

    method: Method

    def __post_init__(self) -> None:
        vars(self).update(name=self.method.name, init_client=self.method.init_client)

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return self.method.personalize(state, down, c)

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.settle, steps=_SETTLING_STEPS, stream="settle"), *self.method.adaptation(state, down, c)]

    def settle(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        gradient, net = c.grad(work.net, batch, only=self.method.personal(c.model) or None)
        return work.but(net=c.step(net, gradient, _SETTLING_LR * c.training.lr))


@dataclass(frozen=True)
class _Refitted(_Settled):
    """A head that trains along with the body steers the body's gradients, so in training it needs noise too.

    The client's own model gets a new head instead, fitted without noise.
    """

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        work = self.method.personalize(state, down, c)
        return work.but(net=c.net(work.net.weights | c.model.initial.only(self.method.personal(c.model))))

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.refit, epochs=_REFIT_EPOCHS, stream="refit"), *super().adaptation(state, down, c)]

    def refit(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        gradient, net = c.grad(work.net, batch, only=self.method.personal(c.model))
        return work.but(net=c.step(net, gradient))
