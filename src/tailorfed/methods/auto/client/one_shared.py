"""A round of `auto` with one shared model: FedAvg makes the reply, and the search stays on the client."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import Downlink, HeldOut, ModelSink, States
from tailorfed.clients.passing import MakeWorker, PassingOn, ReadOnlyStates
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.stack import Stack
from tailorfed.core.uplink import Replies
from tailorfed.execute.job import Executor
from tailorfed.methods.auto.client.search import SearchClient
from tailorfed.methods.auto.field import key_of
from tailorfed.methods.auto.method import Auto, field_of
from tailorfed.methods.fedavg import FedAvg


def sharing_plan(plan: Plan) -> Plan:
    """Of the part that sends."""
    if not (isinstance(plan.method, Auto) and plan.method.one_shared):
        return plan
    sender = FedAvg()
    vars(sender).update(name=plan.method.name)
    return replace(plan, method=sender, models=(field_of(plan.models[0]).given,))


class OneSharedClient(PassingOn):
    def __init__(
        self, make: MakeWorker, plan: Plan, client_data: ClientData, states: States, executor: Executor
    ) -> None:
        assert isinstance(plan.method, Auto)
        self._field = field_of(plan.models[0])
        self._standing = plan.method.own_standing(plan.server_context(0))[0]
        self._inner = SearchClient(plan, client_data, states, executor)
        self._sender = make(sharing_plan(plan), client_data, ReadOnlyStates(None), executor)

    def train(
        self,
        round: int,
        clients: Sequence[int],
        senders: Sequence[int],
        downlink: Downlink,
        into: Replies | None = None,
    ) -> Replies:
        self._inner.train(round, clients, (), self._for_the_search(downlink))
        return self._sender.train(round, senders, senders, downlink, into)

    def score(
        self,
        round: int,
        clients: Sequence[int],
        downlink: Downlink,
        splits: Sequence[HeldOut],
        sink: ModelSink | None = None,
    ) -> list[np.ndarray]:
        return self._inner.score(round, clients, self._for_the_search(downlink), splits, sink)

    def _for_the_search(self, downlink: Downlink) -> Downlink:
        field = self._field
        shared = Stack.shared(downlink.shared.shared, 1)
        kept = {
            key_of(number): field.shared[own.family].pack(shared)[0]
            for number, own in enumerate(field.candidates)
            if not own.is_alone
        }
        return replace(
            downlink, shared=Record(standing=self._standing, shared=Record(), average=Record(), kept=Record(**kept))
        )
