"""Converts the summary of a method's training in a team to the outcome that results are built from."""

from __future__ import annotations

from typing import Any

from tailorfed.evaluate.outcome import CurvePoint, Outcome
from tailorfed.network.protocol import Ending


def outcome_of(ending: Ending, settings: dict[str, Any]) -> Outcome:
    curve = tuple(CurvePoint(point.round, point.val, point.val_loss, point.bytes) for point in ending.curve)
    return Outcome(settings, curve=curve, **ending.model_dump(exclude={"curve"}))
