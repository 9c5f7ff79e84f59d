"""Starts, pauses and stops a team, from the command line or the console. The team's thread then follows."""

from __future__ import annotations

from tailorfed.errors import InputError
from tailorfed.network.coordinator.records.founders import check_enough_founders
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.teams import OVER, Team, move
from tailorfed.network.wording import describe_state


def start(home: Home, team: Team, actor: str) -> None:
    """Starts with whoever has joined, or resumes after a pause. The server then surveys the members' columns."""
    if team.state == "waiting":
        check_enough_founders(home, team)
        move(home, team.id, ["waiting"], "running", actor)
        return
    if not move(home, team.id, ["paused"], "running", actor) and team.state in OVER:
        raise InputError(
            f"{describe_state(team.name, team.state)}. Define the next training with `tailorfed team retrain`."
        )


def pause(home: Home, team: Team, actor: str) -> None:
    """Opens no new round. The round that is open still closes."""
    if not move(home, team.id, ["running"], "paused", actor) and team.state != "paused":
        raise InputError(f"{describe_state(team.name, team.state)}, and only a running team can be paused.")


def stop(home: Home, team: Team, actor: str) -> None:
    """Ends training. Members get the models of the best round so far."""
    moved = move(home, team.id, ["waiting"], "stopped", actor)
    if not (moved or move(home, team.id, ["running", "paused", "finishing"], "stopping", actor)) and team.state in OVER:
        raise InputError(f"{describe_state(team.name, team.state)} already.")
