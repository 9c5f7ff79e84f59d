"""The server's view of the data: whether another round comes, and who has rows to train on in it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


@dataclass(frozen=True)
class NextRound:
    """A round that is about to be played.

    Attributes:
        is_provisional: Whether rows that come later may still belong to it. The engine commits before such a round,
            and never after it, so that appending rows gives the same result as one pass.
    """

    is_provisional: bool = False


class RoundSource(Protocol):
    """Decides how long a run lasts, and which rows each of its rounds trains on."""

    def next_round(self, round: int) -> NextRound | None:
        """Returns None if the data has ended before this round. It changes nothing."""

    def begin_round(self, run: Any) -> np.ndarray:
        """Returns each client's number of training rows in the next round of this method's run."""


@dataclass(frozen=True)
class FixedRounds:
    """A given number of rounds, all on the same rows."""

    rounds: int
    train_sizes: np.ndarray

    def next_round(self, round: int) -> NextRound | None:
        return NextRound() if round <= self.rounds else None

    def begin_round(self, run: Any) -> np.ndarray:
        return self.train_sizes
