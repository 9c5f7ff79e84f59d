"""What a member of a team encrypts, and what it makes of the sum.

The coordinator cannot read the server's state, so it cannot take the server's step. Members take it themselves, all
from the same sum. Where that step needs the earlier state, each member puts its copy into the sum too, so that one who
missed a round still has all that it needs.
"""

from __future__ import annotations

import numpy as np

from tailorfed.core.contract.method import overrides
from tailorfed.core.planning.plan import Plan
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.privacy.summands import Summands, check_range
from tailorfed.privacy.trials import first_exchange
from tailorfed.privacy.vectors import Vectors


class Envelope:
    """The vector that a member encrypts: its summand, the server's state, and a 1 that counts it."""

    def __init__(self, plan: Plan) -> None:
        assert plan.protection
        self._plan = plan
        self._fewest = plan.protection.min_members
        self.first_server, down, self._reply = first_exchange(plan)
        is_replaced = vars(self.first_server).keys() == {"shared"} and not overrides(plan.method, "update")
        self._carries = bool(plan.protection.of_clients) or not is_replaced
        self._state = Vectors(self.first_server if self._carries else Record())
        self.summands = Summands(plan, self._reply, down)  # for its size and its noise
        self.size = self.summands.size + self._state.size + 1

    def filled(self, server: Record, down: Record, reply: Record, rows: int, members: int) -> np.ndarray:
        summands = Summands(self._plan, self._reply, down)
        (summand,) = summands.of(Stack.shared(reply, 1), np.array([rows]))
        vector = np.concatenate([summand, self._state.of_one(server), [1]])
        check_range(vector, members, summands.largest_field(vector))
        return vector

    def server_after(self, total: np.ndarray, round: int) -> Record:
        """Returns the server's state after `round`, from that round's decrypted sum."""
        summed, carried, (count,) = np.split(total, [self.summands.size, self.size - 1])
        if not (self._fewest <= count < 2**30 and abs(count - np.rint(count)) < 1e-4):
            raise ValueError(f"the sum is not one of at least {self._fewest} members under this member's key")
        method = self._plan.method
        context = self._plan.server_context(round)
        before = self._state.reply(carried / np.rint(count)) if self._carries else self.first_server
        replies = Summands(self._plan, self._reply, method.send(before, context)).combined(summed)
        return method.update(before, replies, context)
