"""What training one method once leaves behind for scoring."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tailorfed.data.federation import Federation


@dataclass(frozen=True)
class CurvePoint:
    round: int
    val: float | None  # the run's metric, pooled over validation rows; None where there are none
    val_loss: float | None  # log loss, or RMSE in the user's units
    bytes: int  # up and down, so far, on the clients' links
    # So far too, where a clock is simulated:
    simulated_seconds: float | None = None
    cloud_bytes: int | None = None
    steps: int | None = None


@dataclass(frozen=True)
class Outcome:
    settings: dict[str, Any]  # the method's own
    error: str | None = None  # why training stopped; such an outcome has no outputs
    rounds: int = 0
    selected_round: int = 0
    curve: tuple[CurvePoint, ...] = ()
    # Of the selected round's models, row for row with the federation's split: logits [rows, classes], or
    # standardized predictions [rows, 1].
    val_outputs: np.ndarray | None = None
    test_outputs: np.ndarray | None = None
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: float = 0.0
    executor: str = "fast"
    notes: tuple[str, ...] = ()
    # What the method shows of itself. "collaboration" is [clients, clients]: how much row i takes from column j.
    pictures: dict[str, np.ndarray] = field(default_factory=dict)
    # The meaning of what it shows of each client. In `pictures`, NAME is a number for each, and NAME/CLIENT is images.
    shows: dict[str, str] = field(default_factory=dict)
    simulated: dict[str, Any] | None = None  # the simulated clock's totals, as results.json has them
    needs_pooled: bool = False  # then it is only a reference

    def is_final(self, rounds: int | None) -> bool:
        return self.error is not None or self.rounds == rounds


@dataclass(frozen=True)
class Repeat:
    """Every method trained once, on one random split and from one draw of initial weights."""

    seed: int
    federation: Federation
    outcomes: dict[str, Outcome]  # in the order they ran
