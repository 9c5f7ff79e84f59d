"""Simulated bad members, which send a multiple of their update:  r0 + factor (r - r0).

r0 is the reply that a client would give without taking a step, so this works for any method.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tailorfed.clients.contract import ClientFactory, ClientSetup, FitRequest, ReadOnlyStates
from tailorfed.clients.faults import MethodError
from tailorfed.clients.replies import each_reply, kept_apart
from tailorfed.clients.wrappers.base import ClientWrapper
from tailorfed.core.contract.uplink import Replies, Sum
from tailorfed.core.tensors.stack import Stack
from tailorfed.core.tensors.tree import paths
from tailorfed.execute.job import Job
from tailorfed.execute.reference import ReferenceExecutor


class ScaledUpdates(ClientWrapper):
    def __init__(self, setup: ClientSetup, make_inner: ClientFactory) -> None:
        plan = setup.plan
        assert plan.scaling
        super().__init__(setup, make_inner(replace(setup, plan=replace(plan, scaling=None))))
        self._scaling = plan.scaling
        self._uplink = plan.method.uplink
        self._idle = make_inner(ClientSetup(plan.unprotected(), setup.data, ReadOnlyStates(setup.states), _NoSteps()))
        # Beside weights, sums are only counts and scores.
        weight_fields = [name for name, rule in self._uplink.items() if not isinstance(rule, Sum)]
        self._scaled_fields = weight_fields if weight_fields else list(self._uplink)

    def fit(self, request: FitRequest) -> Replies:
        bad = sorted(self._scaling.clients.intersection(request.senders))
        others = np.setdiff1d(request.clients, bad).tolist()
        honest = np.setdiff1d(request.senders, bad).tolist()
        replies = self.inner.fit(replace(request, clients=others, senders=honest))
        for client in bad:
            alone = replace(request, clients=[client], senders=[client])
            idle = self._idle.fit(replace(alone, into=kept_apart(self._uplink)))
            _, before = each_reply(idle)
            replies.add([client], self.setup.data.train_sizes[[client]], self._scaled_reply(alone, before))
            replies.bytes_down += idle.bytes_down
        return replies

    def _scaled_reply(self, request: FitRequest, before: Stack) -> Stack:
        """A client that has wrecked its own model sends r0, since that is no failure of the method."""
        try:
            _, after = each_reply(self.inner.fit(replace(request, into=kept_apart(self._uplink))))
        except MethodError:
            return before
        start = dict(zip(paths(before.layout), before.tensors, strict=True))
        scaled = {
            number: start[path].lerp(tensor, self._scaling.factor)[None]
            for number, (path, tensor) in enumerate(zip(paths(after.layout), after.tensors, strict=True))
            if path.partition("/")[0] in self._scaled_fields and tensor.is_floating_point()
        }
        if all(tensor.isfinite().all() for tensor in scaled.values()):
            return after.replacing(scaled)
        return before


class _NoSteps(ReferenceExecutor):
    stacks_clients = True

    def run(self, jobs: Sequence[Job]) -> list[Stack]:
        return [job.work for job in jobs]
