"""A simulated round whose replies go through the plan's protection."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailorfed.clients.contract import Client, Downlink, FitRequest
from tailorfed.clients.faults import MethodError
from tailorfed.clients.gradient.client import wave_size
from tailorfed.clients.passing import each_reply, kept_apart
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.uplink import Replies
from tailorfed.data.federation import Federation
from tailorfed.privacy.aggregators import make_aggregator
from tailorfed.privacy.summands import OutOfRangeError


class ProtectedReplies(Replies):
    """It trains the clients a wave at a time, so that no more than a wave's replies are held. The bytes are plain."""

    def __init__(
        self,
        plan: Plan,
        federation: Federation,
        runtime: Client,
        round: int,
        training: Sequence[int],
        cohort: Sequence[int],
        downlink: Downlink,
    ) -> None:
        super().__init__(plan.method.uplink)
        collected = make_aggregator(plan, downlink.shared, len(cohort))
        sending = set(cohort)
        budget = plan.protection and plan.protection.of_rows
        sizes = np.array(budget.rows) if budget and budget.rows else federation.train.sizes
        for start in range(0, len(training), at_once := wave_size(plan)):
            wave = training[start : start + at_once]
            senders = [client for client in wave if client in sending]
            apart = runtime.fit(FitRequest(round, wave, senders, downlink, kept_apart(plan.method.uplink)))
            self.bytes_up += apart.bytes_up
            self.bytes_down += apart.bytes_down
            if senders:
                clients, replies = each_reply(apart)
                try:
                    collected.add(clients, sizes[clients], replies)
                except OutOfRangeError as error:
                    place = f"in round {round} at client {federation.clients[error.owner]!r}"
                    raise MethodError(f"{plan.method.name} stopped {place}: {error}") from None
        self._combined = collected.combined()

    def __bool__(self) -> bool:
        return self._combined is not None

    def combined(self) -> Record:
        assert self._combined is not None
        return self._combined
