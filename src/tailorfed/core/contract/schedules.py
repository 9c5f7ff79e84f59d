"""When clients train and how their replies reach the server. A method without a schedule is synchronous.

A *round*, which is what a run counts, scores and saves, is:
  synchronous   one cohort's replies
  asynchronous  as many arrivals as a synchronous cohort has clients
  tiered        one cloud round, which is `edge_rounds` rounds at every edge
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True, kw_only=True)
class Asynchronous:
    """Nobody waits. The staleness d of a reply is how many updates the server has made since its client started.

    Mixing, without a `buffer`:  w = (1 - rate s(d)) w + rate s(d) v,  on each arrival
    Buffering:                   w = w + rate mean(s(d) (v - the w that it started from)),  once `buffer` have arrived
    """

    rate: float
    buffer: int | None = None
    weighting: Literal["constant", "polynomial", "hinge"] = "polynomial"
    a: float = 0.5
    b: int = 4
    max_staleness: int | None = None

    def discount(self, staleness: int) -> float:
        """Returns s(d), the weight of a reply of this staleness."""
        if self.weighting == "polynomial":
            return float((staleness + 1) ** -self.a)
        return 1 / (self.a * max(staleness - self.b, 0) + 1) if self.weighting == "hinge" else 1.0

    def accepts(self, staleness: int) -> bool:
        """Returns whether a reply counts. If it does not, its client's state stays as it was."""
        return self.max_staleness is None or staleness <= self.max_staleness

    def at_once(self, cohort: int) -> int:
        """Returns how many clients may be at work: under a bound, so few that the mean staleness is half of it."""
        if self.max_staleness is None:
            return cohort
        return min(cohort, self.max_staleness * (self.buffer or 1) // 2 + 1)


@dataclass(frozen=True, kw_only=True)
class Tiered:
    """Each edge runs `edge_rounds` rounds with its own clients; then the cloud combines the edges."""

    edge_rounds: int
    edges: int | None = None  # None: those that the profiles name, or else the square root of the number of clients


ScheduleSettings: TypeAlias = Asynchronous | Tiered
