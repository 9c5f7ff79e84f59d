"""The schedule that a plan asks for."""

from __future__ import annotations

from tailorfed.core.contract.schedules import Asynchronous, Tiered
from tailorfed.core.planning.plan import Plan
from tailorfed.engine.schedules.base import Schedule
from tailorfed.engine.schedules.buffered import BufferedSchedule
from tailorfed.engine.schedules.synchronous import SynchronousSchedule
from tailorfed.engine.schedules.tiered import TieredSchedule


def make_schedule(plan: Plan) -> Schedule:
    """Returns the plan's schedule."""
    match plan.schedule:
        case Asynchronous():
            return BufferedSchedule(plan)
        case Tiered():
            return TieredSchedule(plan)
    return SynchronousSchedule(plan)
