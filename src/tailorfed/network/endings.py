"""How a method ended in a team, as the results of a run take it."""

from __future__ import annotations

from typing import Any

from tailorfed.evaluate.outcome import CurvePoint, Outcome
from tailorfed.network.protocol import Ending


def outcome_of(ending: Ending, settings: dict[str, Any]) -> Outcome:
    curve = tuple(CurvePoint(point.round, point.val, point.val_loss, point.bytes) for point in ending.curve)
    return Outcome(settings, curve=curve, **ending.model_dump(exclude={"curve"}))
