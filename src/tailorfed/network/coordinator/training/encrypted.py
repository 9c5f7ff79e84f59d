"""A method as a coordinator has it under encryption. Its server state is the last sum, which it cannot read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tailorfed.core.contract.capabilities import capability
from tailorfed.core.contract.context import ServerContext
from tailorfed.core.contract.method import Method
from tailorfed.core.planning.plan import Plan
from tailorfed.core.planning.search import SharesPart, sharing_plan
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.network.transport.paged_replies import paging_aggregator
from tailorfed.privacy.aggregators import Aggregator
from tailorfed.privacy.envelope import Envelope

_PASSED_ON = ("name", "settings", "selects_itself", "asks_everyone", "trains_unsampled")


def as_the_coordinator_has_it(plan: Plan) -> Plan:
    """Returns the plan itself or, under encryption, one whose server only passes sums on."""
    if plan.protection is None or plan.protection.hiding != "encrypt":
        return plan
    return replace(plan, method=EncryptedMethod(plan.method, Envelope(sharing_plan(plan))))


def coordinator_aggregator(plan: Plan, down: Record, asked: int, edge: int) -> Aggregator:
    """Returns a cohort's aggregator as `make_aggregator` does, except that this side has no key to decrypt with."""
    if plan.protection is not None and isinstance(plan.method, EncryptedMethod):
        return CiphertextAggregator(plan.method, plan.protection.min_members)
    return paging_aggregator(plan, down, asked, edge)


@dataclass(frozen=True)
class EncryptedMethod(Method):
    """Sends the last encrypted sum to the members, who run the real method's server side themselves."""

    method: Method
    envelope: Envelope

    def __post_init__(self) -> None:
        vars(self).update({name: getattr(self.method, name) for name in _PASSED_ON})

    def init_server(self, s: ServerContext) -> Record:
        return Record(sealed=torch.zeros(0, 0, dtype=torch.uint8), round=torch.tensor(0))

    def send(self, server: Record, s: ServerContext) -> Record:
        return server

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        return replies.but(round=torch.tensor(s.round))

    def pictures(self, server: Record, s: ServerContext) -> dict[str, Tensor]:
        return self.method.pictures(Record(), s) if capability(self.method, SharesPart) else {}

    def blank_reply(self, down: Record) -> Record:
        from tailorfed.privacy.ckks import shape_for

        return Record(sealed=torch.zeros(shape_for(self.envelope.size), dtype=torch.uint8))


class CiphertextAggregator:
    """Adds up the encrypted updates of one round."""

    def __init__(self, method: EncryptedMethod, min_members: int) -> None:
        from tailorfed.privacy.ckks import EncryptedSum

        self._summands = method.envelope.summands
        self._missing = min_members
        self._sum = EncryptedSum()

    def add(self, clients: Sequence[int], rows: np.ndarray, replies: Stack) -> None:
        self._sum.add(replies.row(0).sealed.numpy())
        self._missing -= 1

    def combined(self) -> Record | None:
        if self._missing > 0:
            return None
        if (noise := self._summands.of_the_server()) is not None:
            self._sum.add_plain(noise)
        return Record(sealed=torch.from_numpy(self._sum.packed()))
