"""The contract of a schedule."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from tailorfed.clients.contract import Downlink
from tailorfed.core.planning.plan import Plan
from tailorfed.core.tensors.growth import grown
from tailorfed.engine.messages import Instruction, Replied
from tailorfed.engine.sampling import RandomSampler, Sampler
from tailorfed.engine.server import MethodServer
from tailorfed.engine.state import MethodState

Available: TypeAlias = Callable[[str, int], np.ndarray]  # `Transport.available`


class Schedule(ABC):
    """Decides who trains next for one method, and what the replies change.

    What must outlast a step belongs in the `MethodState`. What a schedule holds itself, it drops when the next step
    calls `instructions`, so a round that is abandoned leaves no trace.

    Args:
        plan: The method's plan.
        sampler: Chooses each turn's senders. By default the plan's sample is drawn at random.
        server: The method's server side. By default it is the plan's.
    """

    def __init__(self, plan: Plan, sampler: Sampler | None = None, server: MethodServer | None = None) -> None:
        self.plan = plan
        self.sampler = sampler or RandomSampler(plan)
        self.server = server or MethodServer(plan)

    @abstractmethod
    def instructions(self, label: str, state: MethodState, round: int, available: Available) -> Iterator[Instruction]:
        """Yields an instruction for each exchange of a step. The results of one are applied before the next."""

    @abstractmethod
    def apply(self, state: MethodState, result: Replied) -> None:
        """Takes in what clients replied."""

    def is_round_complete(self, state: MethodState) -> bool:
        """Returns whether the round has had all its replies, once a step's exchanges are over."""
        return True

    @abstractmethod
    def end_round(self, state: MethodState, round: int) -> None:
        """Brings the method's state to the end of `round`."""

    def downlink(self, state: MethodState) -> Downlink:
        """Returns the server's message after the last turn, from which clients make the models that are scored."""
        return self.server.downlink(state.server_state, state.turn + 1)

    def make_room(self, state: MethodState) -> None:
        """Gives new clients their rows, where the server's state has a row for each client."""
        state.server = grown(state.server_state, self.server.initial())

    def _draw(self, available: np.ndarray, turn: int) -> tuple[list[int], list[int]]:
        """Returns the clients that train in this turn, and those of them that reply."""
        senders = self.sampler(available, turn)
        if self.plan.method.trains_unsampled():
            return sorted({*available.tolist(), *senders}), senders
        return senders, senders
