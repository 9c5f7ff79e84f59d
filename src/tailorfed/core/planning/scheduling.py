"""Fits a schedule to a run's clients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tailorfed.core.contract.schedules import Asynchronous, ScheduleSettings, Tiered
from tailorfed.core.planning.profiles import Profile
from tailorfed.errors import InputError


def fit_schedule(schedule: ScheduleSettings | None, cohort_size: int) -> ScheduleSettings | None:
    """Returns the schedule with a buffer that the clients of one round can fill."""
    if isinstance(schedule, Asynchronous) and schedule.buffer:
        return replace(schedule, buffer=min(schedule.buffer, cohort_size))
    return schedule


def assign_edges(
    schedule: ScheduleSettings | None, profiles: Sequence[Profile] | None, clients: int
) -> np.ndarray | None:
    """Returns each client's edge. Named edges are numbered by name, and otherwise clients are dealt out in turn."""
    if not isinstance(schedule, Tiered):
        return None
    if profiles and profiles[0].edge is not None:
        names, edge_of = np.unique([profile.edge or "" for profile in profiles], return_inverse=True)
        if schedule.edges not in (None, len(names)):
            raise InputError(f"edges is {schedule.edges}, but the profiles name {len(names)}. Leave the setting out.")
        return edge_of
    if schedule.edges is not None and schedule.edges > clients:
        raise InputError(f"edges is {schedule.edges:,}, which is more than the {clients:,} clients. Lower it.")
    return np.arange(clients) % (schedule.edges or round(math.sqrt(clients)))
