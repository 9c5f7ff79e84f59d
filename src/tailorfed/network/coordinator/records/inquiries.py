"""A team's open inquiry, and the result of its last one of each kind."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel

from tailorfed.network.coordinator.records.founders import fewest_founders, founders
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.member_facts import read_fact, write_fact
from tailorfed.network.coordinator.records.members import Member, changed
from tailorfed.network.coordinator.records.teams import Team, team_by_id
from tailorfed.network.coordinator.records.trainings import uncollected
from tailorfed.network.protocol import Inquiry

_OPEN = "inquiry "


class Asked(BaseModel):
    """An inquiry that is open for as long as the team keeps this task and state."""

    inquiry: Inquiry
    task_id: str
    state: str
    is_hurried: bool = False  # it begins with those who are there, and does not wait for all


def open_inquiry(home: Home, team: int) -> Asked | None:
    stored = read_fact(home, f"{_OPEN}{team}")
    if stored is None:
        return None
    asked = Asked.model_validate_json(stored)
    now = home.execute("SELECT task_id, state FROM teams WHERE id = ?", team).fetchone()
    return asked if now is not None and tuple(now) == (asked.task_id, asked.state) else None


def set_open_inquiry(home: Home, team: int, asked: Asked | None) -> None:
    with home.transaction():
        write_fact(home, f"{_OPEN}{team}", None if asked is None else asked.model_dump_json())
        changed(home, team)


def respondents(home: Home, team: Team) -> list[Member]:
    """Returns the members that an inquiry is for."""
    absent = uncollected(home, team)
    return [member for member in founders(home, team) if member.name not in absent]


def fewest_respondents(home: Home, team: Team) -> int:
    return max(fewest_founders(home, team, respondents(home, team)), 2)


def can_begin(home: Home, team: Team, asked: Asked, present: Collection[str]) -> bool:
    """Returns whether enough members are `present`, by id."""
    everyone = respondents(home, team)
    count = sum(member.member_id in present for member in everyone)
    return count >= fewest_respondents(home, team) and (asked.is_hurried or count == len(everyone))


def inquiring_teams(home: Home) -> list[tuple[Team, Asked]]:
    names = home.execute("SELECT name FROM facts WHERE name GLOB ?", f"{_OPEN}*").fetchall()
    ids = [int(name.removeprefix(_OPEN)) for (name,) in names]
    return [(team_by_id(home, team), asked) for team in ids if (asked := open_inquiry(home, team))]


def last_result(home: Home, team: int, kind: str) -> dict[str, Any] | None:
    stored = read_fact(home, f"result of {kind} {team}")
    return None if stored is None else dict(json.loads(stored))


def set_result(home: Home, team: int, kind: str, result: dict[str, Any] | None) -> None:
    write_fact(home, f"result of {kind} {team}", None if result is None else json.dumps(result))


def forget_inquiries(home: Home, team: int) -> None:
    set_open_inquiry(home, team, None)
    for kind in ("diagnose", "evaluate"):
        set_result(home, team, kind, None)
