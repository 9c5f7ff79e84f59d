"""What stands between the clients' replies and the method's server. `privacy` carries it out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from tailorfed.errors import InputError

Rule = Literal["mean", "clipped-mean", "median", "trimmed-mean"]


class ProtectionError(InputError):
    """A protection that cannot be kept as it was asked for."""


@dataclass(frozen=True)
class Budget:
    """Differential privacy for `rounds` rounds of each of `methods` methods together."""

    epsilon: float
    delta: float
    level: Literal["client", "row"]
    clip: float  # the longest that a client's update, or a row's gradient, may be
    rounds: int
    methods: int = 1
    rate: float | None = None  # at the client level: each one's chance to be in a round, if it is not certain
    rows: tuple[int, ...] = ()  # at the row level: each client's count of training rows, with noise
    turns: int = 1  # in a round. Through edges a client trains, and its edge adds noise, several times a round


@dataclass(frozen=True)
class Protection:
    """How a method's replies are hidden, noised or combined robustly."""

    hiding: Literal["secure-sum", "encrypt"] | None = None
    min_members: int = 2
    threshold: float | None = None
    budget: Budget | None = None
    rule: Rule = "mean"
    trim: float = 0.0
    max_update: float | None = None
    untrained: frozenset[str] = frozenset()  # weights that no gradient moves, so they need no noise

    @property
    def of_clients(self) -> Budget | None:
        return self.budget if self.budget and self.budget.level == "client" else None

    @property
    def of_rows(self) -> Budget | None:
        return self.budget if self.budget and self.budget.level == "row" else None

    @property
    def changes_combining(self) -> bool:
        return bool(self.hiding or self.of_clients or self.rule != "mean")

    def shares_needed(self, members: int) -> int:
        """Returns how many shares recover a secret: over half, so that a server cannot deceive two groups apart."""
        return max(members // 2 + 1, math.ceil((self.threshold or 0) * members - 1e-9))

    def summands_needed(self, members: int) -> int:
        """Returns how many of a secure sum's members must stay in it."""
        return max(self.shares_needed(members), self.min_members)


@dataclass(frozen=True)
class Scaling:
    """Simulated clients that send `factor` times their update."""

    clients: frozenset[int]
    factor: float
