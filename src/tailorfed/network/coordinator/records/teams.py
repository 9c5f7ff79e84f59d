"""Teams and their states, as the database has them."""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tailorfed.errors import InputError, did_you_mean
from tailorfed.network.coordinator.records.home import Home, NotFoundError
from tailorfed.network.credentials import new_secret
from tailorfed.network.task import TeamTask, parse_task

# waiting -> running <-> paused -> finishing -> finished; `stop` leads through stopping to stopped.
State = Literal["waiting", "running", "paused", "finishing", "stopping", "finished", "stopped", "failed"]
OPEN = ("waiting", "running", "paused")  # to new members
OVER = ("finished", "stopped", "failed")
_LONGEST_NAME = 120


@dataclass(frozen=True)
class Team:
    id: int
    name: str
    uid: str  # tells it from a team of the same name on another coordinator
    created: float
    task: TeamTask
    code: dict[str, str]  # the initiator's own model and methods, as this machine finds them
    state: State
    error: str | None
    revision: int  # rises with every change of state or members
    training: int = 1  # the number of the latest, which the task and the state describe
    task_id: str = ""  # changes whenever members must accept a task again
    request: str | None = None  # the `TeamRequest` that gave the task, as JSON; format 1 did not keep it
    defined: float | None = None  # when the task was last replaced


def _team(row: sqlite3.Row) -> Team:
    values = dict(row)
    values.update(task=parse_task(json.loads(row["task"])), code=json.loads(row["code"]))
    return Team(**values)


def all_teams(home: Home) -> list[Team]:
    return [_team(row) for row in home.execute("SELECT * FROM teams ORDER BY id")]


def team_by_id(home: Home, team: int) -> Team:
    row = home.execute("SELECT * FROM teams WHERE id = ?", team).fetchone() if 0 <= team < 2**63 else None
    if row is None:
        raise NotFoundError(f"There is no team number {team}.")
    return _team(row)


def team_named(home: Home, name: str) -> Team:
    teams = {team.name: team for team in all_teams(home)}
    if name.strip() not in teams:
        mend = did_you_mean(name, teams) if teams else "Make one with `tailorfed team create`."
        raise NotFoundError(f"There is no team {name!r}. {mend}")
    return teams[name.strip()]


def teams_with_news(home: Home) -> set[int]:
    """Returns the teams that have a member's scores which their report does not show yet."""
    return {team for (team,) in home.execute("SELECT team FROM scores JOIN members USING (tenure) WHERE is_news")}


def checked_name(name: str, kind: str) -> str:
    name = name.strip()
    if not name or len(name) > _LONGEST_NAME or not name.isprintable():
        raise InputError(
            f"A {kind}'s name needs 1 to {_LONGEST_NAME} printable characters, and {name[:150]!r} has not."
        )
    return name


def add_team(home: Home, name: str, task: TeamTask, code: dict[str, str], actor: str) -> Team:
    name = checked_name(name, "team")
    with home.transaction():
        if any(team.name.casefold() == name.casefold() for team in all_teams(home)):
            raise InputError(f"There is a team {name!r} already, and it is never overwritten. Choose another name.")
        statement = "INSERT INTO teams (name, uid, created, task, code, state) VALUES (?, ?, ?, ?, ?, 'waiting')"
        team = home.execute(statement, name, new_secret(), time.time(), task.model_dump_json(), json.dumps(code))
        assert team.lastrowid
        reset_training(home, team.lastrowid, task, code)
        home.audit(actor, "created the team", team.lastrowid, ", ".join(task.methods))
    return team_by_id(home, team.lastrowid)


def reset_training(home: Home, team: int, task: TeamTask, code: dict[str, str]) -> None:
    """Sets what `team status` shows of a training that has not started."""
    statement = "REPLACE INTO trainings (team, rounds, glance) VALUES (?, ?, ?)"
    home.execute(statement, team, task.settings().training.rounds, json.dumps(_first_snapshot(task, code)))


def _first_snapshot(task: TeamTask, code: dict[str, str]) -> dict[str, Any]:
    """Returns a new team's protections. They are stored, so that `team status` need not import the methods."""
    from tailorfed.network.hiding import Hiding
    from tailorfed.network.task_code import task_methods

    return {"protection": Hiding.of(task, task_methods(task, code)).summary(task.settings())}


def move(home: Home, team: int, sources: Sequence[State], target: State, actor: str, error: str | None = None) -> bool:
    """Sets the team's state to `target` if it is one of `sources`, and returns whether it was."""
    with home.transaction():
        if team_by_id(home, team).state not in sources:
            return False
        home.execute("UPDATE teams SET state = ?, error = ?, revision = revision + 1 WHERE id = ?", target, error, team)
        home.audit(actor, f"set the team to {target}", team, error or "")
    return True
