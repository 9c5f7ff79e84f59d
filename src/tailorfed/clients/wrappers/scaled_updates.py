"""Simulated bad members, which send a multiple of their update:  r0 + factor (r - r0).

r0 is the reply that a client would give without taking a step, so this works for any method.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import Downlink, States
from tailorfed.clients.faults import MethodError
from tailorfed.clients.passing import MakeWorker, PassingOn, ReadOnlyStates, each_reply, kept_apart
from tailorfed.core.plan import Plan
from tailorfed.core.stack import Stack
from tailorfed.core.tree import paths
from tailorfed.core.uplink import Replies, Sum
from tailorfed.execute.job import Executor, Job
from tailorfed.execute.reference import ReferenceExecutor


class ScaledUpdates(PassingOn):
    def __init__(
        self, make: MakeWorker, plan: Plan, client_data: ClientData, states: States, executor: Executor
    ) -> None:
        assert plan.scaling
        self._scaling = plan.scaling
        self._uplink = plan.method.uplink
        self._sizes = client_data.train.sizes
        self._inner = make(replace(plan, scaling=None), client_data, states, executor)
        self._idle = make(plan.unprotected(), client_data, ReadOnlyStates(states), _Idle())
        # Beside weights, sums are only counts and scores.
        self._scaled = [name for name, rule in self._uplink.items() if not isinstance(rule, Sum)] or list(self._uplink)

    def train(
        self,
        round: int,
        clients: Sequence[int],
        senders: Sequence[int],
        downlink: Downlink,
        into: Replies | None = None,
    ) -> Replies:
        bad = sorted(self._scaling.clients.intersection(senders))
        others, honest = (np.setdiff1d(own, bad).tolist() for own in (clients, senders))
        replies = self._inner.train(round, others, honest, downlink, into)
        for client in bad:
            idle = self._idle.train(round, [client], [client], downlink, kept_apart(self._uplink))
            replies.add(
                [client], self._sizes[[client]], self._scaled_reply(round, client, downlink, each_reply(idle)[1])
            )
            replies.bytes_down += idle.bytes_down
        return replies

    def _scaled_reply(self, round: int, client: int, downlink: Downlink, before: Stack) -> Stack:
        """Where it has wrecked its own model it sends r0, since that is no failure of the method."""
        try:
            _, after = each_reply(self._inner.train(round, [client], [client], downlink, kept_apart(self._uplink)))
        except MethodError:
            return before
        start = dict(zip(paths(before.layout), before.tensors, strict=True))
        scaled = {
            number: start[path].lerp(tensor, self._scaling.factor)[None]
            for number, (path, tensor) in enumerate(zip(paths(after.layout), after.tensors, strict=True))
            if path.partition("/")[0] in self._scaled and tensor.is_floating_point()
        }
        return after.replacing(scaled) if all(own.isfinite().all() for own in scaled.values()) else before


class _Idle(ReferenceExecutor):
    stacks_clients = True

    def run(self, jobs: Sequence[Job]) -> list[Stack]:
        return [job.work for job in jobs]
