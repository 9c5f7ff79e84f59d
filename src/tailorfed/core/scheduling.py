"""The planner's checks that a method can run on a schedule, and who belongs to which edge."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tailorfed.core.context import ServerContext
from tailorfed.core.method import Method, overrides
from tailorfed.core.profiles import Profile
from tailorfed.core.schedules import Asynchronous, Schedule, Tiered
from tailorfed.core.uplink import Each, Mean
from tailorfed.errors import InputError

_MEND = "Run it without --schedule, or choose a method such as ditto, fedper or pfedme."


def fit_schedule(schedule: Schedule, method: Method, s: ServerContext, sample: int | None) -> Schedule:
    """The schedule as it will run. Refuses a method that cannot run on it."""
    refusal = check_uplink(schedule, method)
    foreign = _foreign_mean(method, s, in_message=isinstance(schedule, Asynchronous))
    if isinstance(schedule, Tiered):
        if foreign and schedule.edge_rounds > 1:
            raise InputError(
                f"{refusal} for several rounds: {foreign!r} answers an edge's last message, which the cloud has not "
                f"seen. Set edge_rounds to 1, as in --set hierfavg.edge_rounds=1."
            )
        return schedule
    if foreign:
        raise InputError(f"{refusal}: its server sends and keeps no {foreign!r} to mix a late reply into. {_MEND}")
    if overrides(method, "send_each"):
        raise InputError(f"{refusal}: it sends each client a message of its own. {_MEND}")
    return replace(schedule, buffer=schedule.buffer and min(schedule.buffer, sample or s.problem.clients))


def check_uplink(schedule: Schedule, method: Method) -> str:
    """What can be refused without a model. Returns how a refusal begins."""
    refusal = f"{method.name} cannot run {'through edges' if isinstance(schedule, Tiered) else 'asynchronously'}"
    for field, rule in method.uplink.items():
        if isinstance(rule, Each) and field == "augment":
            raise InputError(f"{refusal} with faug, whose server needs every client's rows. Use data-sharing.")
        if isinstance(rule, Each):
            raise InputError(f"{refusal}: its server needs every client's {field!r} side by side. {_MEND}")
        if isinstance(schedule, Asynchronous) and not isinstance(rule, Mean):
            raise InputError(f"{refusal}: {field!r} is a sum over a round, and only means can be mixed. {_MEND}")
    return refusal


def _foreign_mean(method: Method, s: ServerContext, in_message: bool) -> str | None:
    """A mean in the uplink that is not a new value for the server's field of the same name."""
    try:
        server = method.init_server(s)
        known = vars(server).keys() & vars(method.send(server, s) if in_message else server).keys()
    except Exception:  # the fault comes again in training, which says where it lies
        return None
    return next((name for name, rule in method.uplink.items() if isinstance(rule, Mean) and name not in known), None)


def assign_edges(schedule: Schedule | None, profiles: Sequence[Profile] | None, clients: int) -> np.ndarray | None:
    """Named edges are numbered in the order of their names. Otherwise clients are dealt out in turn."""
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
