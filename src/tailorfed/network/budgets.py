"""Adds up the privacy budgets of a team's trainings. The coordinator and each member keep a ledger of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from tailorfed.network.task import TeamTask


class Spending(BaseModel):
    """What one training has cost. Without an `epsilon` it had no budget, and so no bound."""

    training: int
    level: Literal["client", "row"] | None = None
    epsilon: float | None = None
    delta: float = 0.0

    @classmethod
    def of(cls, training: int, task: TeamTask) -> Spending:
        """Returns the task's whole budget."""
        privacy = task.settings().protection_summary().get("privacy")
        if privacy is None:
            return cls(training=training)
        return cls(training=training, level=privacy["level"], epsilon=privacy["epsilon"], delta=privacy["delta"])


def total_epsilon(ledger: Sequence[Spending]) -> float:
    """Returns the sum over the trainings that had a budget, which bounds them together by basic composition."""
    return sum(spending.epsilon or 0.0 for spending in ledger)


def describe_ledger(ledger: Sequence[Spending]) -> str | None:
    """Returns a sentence on what these trainings reveal together, or None if none had a budget."""
    bounded = [spending for spending in ledger if spending.epsilon is not None]
    if not bounded:
        return None
    whose = "a row" if any(spending.level == "row" for spending in bounded) else "a member"
    delta = sum(spending.delta for spending in bounded)
    words = f"epsilon {total_epsilon(bounded):.3g} at delta {delta:.3g}"
    sentence = f"For {whose} in {_named(bounded)}, the privacy budgets add up to {words}."
    if unbounded := [spending for spending in ledger if spending.epsilon is None]:
        sentence += f" No budget covers {_named(unbounded)}."
    return sentence


def _named(ledger: Sequence[Spending]) -> str:
    numbers = [str(number) for number in dict.fromkeys(spending.training for spending in ledger)]
    if len(numbers) == 1:
        return f"training {numbers[0]}"
    return f"trainings {', '.join(numbers[:-1])} and {numbers[-1]}"
