"""How the step size changes over the rounds. It needs no PyTorch, so options are checked quickly."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

_DECAY = re.compile(r"(?:exponential:|step:(?P<every>[1-9]\d{0,8}),)(?P<factor>\d*\.?\d+)")


@dataclass(frozen=True)
class LrSchedule:
    """The schedules of PyTorch's `CosineAnnealingLR`, `ExponentialLR` and `StepLR`, stepped once a round.

    Attributes:
        rounds: The rounds over which a cosine falls to 0, or None for a decay.
        factor: What a decay multiplies the step size by.
        every: The rounds between two such multiplications.
        turns_a_round: How often a client trains in a round.
    """

    rounds: int | None = None
    factor: float = 1.0
    every: int = 1
    turns_a_round: int = 1

    def at(self, turn: int) -> float:
        """Returns what the step size is multiplied by in a client's turn, which counts from 1."""
        done = max(turn - 1, 0) // self.turns_a_round
        if self.rounds is None:
            return self.factor ** (done // self.every)
        return (1 + math.cos(math.pi * min(done / self.rounds, 1))) / 2


def parse_lr_schedule(text: str, rounds: int = 1) -> LrSchedule:
    """Returns the schedule for `cosine`, `exponential:G` or `step:N,G`, or raises `ValueError`.

    Examples:
        >>> [parse_lr_schedule("step:2,0.5").at(turn) for turn in (1, 2, 3)]
        [1.0, 1.0, 0.5]
    """
    if text == "cosine":
        return LrSchedule(rounds=rounds)
    decay = _DECAY.fullmatch(text.replace(" ", ""))
    if decay is None or not 0 < float(decay["factor"]) <= 1:
        raise ValueError("It should be cosine, exponential:G or step:N,G, with a factor G above 0 and at most 1")
    return LrSchedule(factor=float(decay["factor"]), every=int(decay["every"] or 1))
