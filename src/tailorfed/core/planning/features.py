"""The features that a method and a schedule declare, for the table of conflicts."""

from __future__ import annotations

from tailorfed.core.contract.context import ServerContext
from tailorfed.core.contract.method import Method, overrides
from tailorfed.core.contract.schedules import Asynchronous, ScheduleSettings, Tiered
from tailorfed.core.contract.uplink import Each, Mean, Sum
from tailorfed.core.planning.refusals import Feature, Features, refuse_conflicts

_FIRST_ROUNDS = range(1, 1001)
_FEWEST_TO_OUTVOTE = 3  # updates, of which a robust rule can outvote one


def declared_features(method: Method) -> Features:
    def first_field(rule: type) -> str | None:
        return next((repr(name) for name, declared in method.uplink.items() if isinstance(declared, rule)), None)

    return {
        Feature.POOLS_ROWS: method.needs_pooled,
        Feature.EACH_UPLOAD: first_field(Each),
        Feature.UPLOADS_SUM: first_field(Sum),
        Feature.SENDS_ROWS: method.sends_samples,
        Feature.REPLIES_BY_GROUP: method.replies_by_group,
        Feature.SENDS_EACH: overrides(method, "send_each"),
        Feature.SELECTS_ITSELF: method.selects_itself,
        Feature.ASKS_EVERYONE: lambda: any(map(method.asks_everyone, _FIRST_ROUNDS)),
    }


def schedule_features(schedule: ScheduleSettings | None) -> Features:
    return {
        Feature.ASYNCHRONOUS: isinstance(schedule, Asynchronous),
        Feature.UNBUFFERED: isinstance(schedule, Asynchronous) and (schedule.buffer or 1) < _FEWEST_TO_OUTVOTE,
        Feature.EDGES: isinstance(schedule, Tiered),
        Feature.SEVERAL_EDGE_ROUNDS: isinstance(schedule, Tiered) and schedule.edge_rounds > 1,
    }


def check_schedule(schedule: ScheduleSettings, method: Method, context: ServerContext) -> None:
    """Refuses a method that cannot run on the schedule."""
    tried = {Feature.NOT_AN_UPDATE: lambda: _mean_that_the_server_lacks(schedule, method, context)}
    asked = {Feature.LR_SCHEDULE: context.training.lr_schedule is not None}
    refuse_conflicts({**declared_features(method), **schedule_features(schedule), **tried, **asked}, method.name)


def _mean_that_the_server_lacks(schedule: ScheduleSettings, method: Method, context: ServerContext) -> str | None:
    """Returns a mean in the uplink that is not a new value for the server's field of the same name."""
    try:
        server = method.init_server(context)
        known = set(vars(server))
        if isinstance(schedule, Asynchronous):
            known &= set(vars(method.send(server, context)))
    except Exception:  # the fault comes again in training, which says where it lies
        return None
    means = [name for name, rule in method.uplink.items() if isinstance(rule, Mean)]
    return next((repr(name) for name in means if name not in known), None)
