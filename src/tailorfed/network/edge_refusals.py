"""The tasks that cannot go through edges, since an edge passes on only what it has combined."""

from __future__ import annotations

from collections.abc import Mapping

from tailorfed.core.method import Method
from tailorfed.core.schedules import Asynchronous, Tiered
from tailorfed.core.uplink import Each
from tailorfed.errors import InputError
from tailorfed.experiment.planning.plans import schedule_for
from tailorfed.network.hiding import Hiding, has_client_privacy, has_robust_rule
from tailorfed.network.task import TeamTask


def check_through_edges(task: TeamTask, methods: Mapping[str, Method]) -> None:
    """Raises `InputError` if the task cannot have an edge."""
    hiding = Hiding.of(task, methods)
    for label, method in methods.items():
        if reason := _why_not(task, method, is_summed_by_team=label in hiding.summed_by_team):
            raise InputError(f"{method.name} cannot go through an edge: {reason}. Invite no edge.")


def _why_not(task: TeamTask, method: Method, is_summed_by_team: bool) -> str | None:
    settings = task.settings()
    schedule = schedule_for(settings, method)
    if not method.uplink:
        return None
    if isinstance(schedule, Asynchronous):
        return "it is asynchronous here, and an edge combines whole rounds"
    if any(isinstance(rule, Each) for rule in method.uplink.values()):
        return "it needs each member's upload, and an edge passes on only sums"
    if has_robust_rule(settings) and not isinstance(schedule, Tiered):
        return "its robust rule compares all members' uploads, and an edge passes on only one"
    if has_client_privacy(settings) and not is_summed_by_team:
        return "its noise is for one sum of all members, and an edge would read a sum of a few before the noise"
    if settings.protection.encrypt:
        return "an edge weighs and passes on a mean, which it cannot take of ciphertexts"
    return None
