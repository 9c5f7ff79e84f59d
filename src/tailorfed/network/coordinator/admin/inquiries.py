"""Asks a team's members a question that trains nothing. The team's thread puts it to them once they are there."""

from __future__ import annotations

import secrets
from typing import Any

from tailorfed.errors import InputError
from tailorfed.network.coordinator.records import inquiries
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.status import team_status
from tailorfed.network.coordinator.records.teams import OVER, Team, team_by_id
from tailorfed.network.coordinator.records.trainings import all_trainings
from tailorfed.network.inquiries import why_no_inquiry
from tailorfed.network.protocol import Inquiry, InquiryKind
from tailorfed.network.wording import describe_state


def ask(home: Home, team: Team, kind: InquiryKind, actor: str, *, is_hurried: bool = False) -> None:
    """Opens an inquiry, unless one of this kind is open. With `is_hurried` it does not wait for absent members."""
    with home.transaction():
        team = team_by_id(home, team.id)
        _check(home, team, kind)
        asked = inquiries.open_inquiry(home, team.id)
        if asked is None or asked.inquiry.kind != kind:
            inquiry = Inquiry(id=secrets.token_hex(8), kind=kind)
            asked = inquiries.Asked(inquiry=inquiry, task_id=team.task_id, state=team.state)
            home.audit(actor, f"asked the members to {kind}", team.id)
        asked.is_hurried |= is_hurried
        inquiries.set_open_inquiry(home, team.id, asked)


def _check(home: Home, team: Team, kind: InquiryKind) -> None:
    if team.state not in (*OVER, "waiting"):
        raise InputError(f"{describe_state(team.name, team.state)}. Ask before a training starts, or after it.")
    if reason := why_no_inquiry(team.task):
        raise InputError(f"The members of {team.name} cannot be asked this: {reason}.")
    if team.task.format == 1:
        raise InputError(f"The task of {team.name} is from before members answered this. Ask after `team retrain`.")
    if (kind == "evaluate" or team.state != "waiting") and not all_trainings(home, team)[-1].has_models:
        raise InputError(f"Training {team.training} of {team.name} has no models. Ask once a training has finished.")
    count = len(inquiries.respondents(home, team))
    if count < (fewest := inquiries.fewest_respondents(home, team)):
        raise InputError(f"The answers must be hidden among {fewest} members, and {team.name} has {count} now.")


def inquiry_status(home: Home, team: Team, kind: InquiryKind) -> dict[str, Any]:
    """Returns whether such an inquiry is open and whom it waits for, and the last result.

    A result `is_current` if the team still has the task, the state and the members that it had then.
    """
    team = team_by_id(home, team.id)
    asked = inquiries.open_inquiry(home, team.id)
    is_open = asked is not None and asked.inquiry.kind == kind
    names = [member.name for member in inquiries.respondents(home, team)]
    online = {member["name"] for member in team_status(home, team)["members"] if member["online"]}
    result = inquiries.last_result(home, team.id, kind)
    then = result and (result["task_id"], result["state"], set(result["members"]))
    return {
        "is_open": is_open,
        "awaited": [name for name in names if is_open and name not in online],
        "result": result,
        "is_current": then == (team.task_id, team.state, set(names)),
    }
