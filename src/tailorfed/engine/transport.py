"""The contract between the engine and wherever the clients run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from tailorfed.engine.messages import Instruction, Result, Scores
from tailorfed.engine.state import RunState


class RoundAbandoned(Exception):
    """Raised by a transport when a round must not count, as without a quorum. It is then played again."""


class Transport(Protocol):
    """Carries whole cohorts' work and replies. Time is its business alone: the clock, the deadline and the quorum."""

    def begin_step(self, state: RunState) -> None:
        """Is called before each step, with the state that the step begins from."""

    def available(self, label: str, edge: int) -> np.ndarray:
        """Returns the clients that can train now, in ascending order, from which the schedule samples.

        They are those of all edges. `edge` only says who asks, since each simulated edge has its own time.
        """

    def exchange(self, instructions: Sequence[Instruction]) -> Iterator[Result]:
        """Carries out the instructions of all methods, and yields the results.

        The engine applies each result before it asks for the next. So a transport that yields `Scores` before it
        trains is told to `keep` the clients' states while it still has them.
        """

    def end_exchanges(self) -> Iterator[Result]:
        """Yields the results that come only after a step's last exchange, such as those of real edges."""

    def keep(self, scores: Scores) -> None:
        """Holds on to the server's and the clients' states of the round that was scored: it is the best so far."""
