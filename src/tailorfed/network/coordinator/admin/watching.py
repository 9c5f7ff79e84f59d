"""Shows a team's status in a terminal."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.status import team_status
from tailorfed.network.coordinator.records.teams import OVER, Team, team_by_id
from tailorfed.network.wording import describe_state, not_collected
from tailorfed.report.wording import visible

_LOOK_SECONDS = 0.1
_SAY_SECONDS = 5.0
_ENDING_SECONDS = 30.0
_MOST_NAMED = 5
_ALONE = "local"  # `evaluate.selection` has it too, but loads pandas


def headline(status: dict[str, Any]) -> str:
    """Returns member line that says where the team stands, and whom it waits for."""
    joined = sum(member["joined"] for member in status["members"])
    rounds = f"round {status['round']}" + (f" of {status['rounds']}" if status["rounds"] else "")
    asked = sum(member["state"] not in ("left", "revoked") for member in status["members"])
    where = f"{joined} of {asked} invited have joined" if status["state"] == "waiting" else rounds
    if status["training"] > 1:
        where = f"training {status['training']}, {where}"
    line = f"{describe_state(status['name'], status['state'])}: {where}."
    absent = [
        member["name"]
        for member in (*status["edges"], *status["members"])
        if member["awaited"] and not member["online"]
    ]
    if not status["serving"] and status["state"] not in OVER:
        return f"{line} The coordinator is not running: start it with `tailorfed serve`."
    line = f"{line} {status['hold_up']}" if status["hold_up"] else line
    return f"{line} Not heard from: {', '.join(absent[:_MOST_NAMED])}." if absent else line


def status_lines(home: Home, status: dict[str, Any]) -> list[str]:
    lines = [headline(status), *([f"Error: {status['error']}"] if status["error"] else [])]
    lines += [f"{label} failed: {error}" for label, error in status["failed_methods"].items()]
    lines += [f"{protection['name']}. {protection['meaning']}" for protection in status["protections"]]
    lines += [f"Warning: {warning}" for warning in status["warnings"]]
    absent = [member["name"] for member in status["members"] if member["joined"] and member["collected"] is False]
    if absent and status["state"] in OVER:
        lines.append(f"Warning: {not_collected(absent)}")
    everyone = [*status["members"], *status["edges"]]
    width = max((len(member["name"]) for member in everyone), default=0)
    for member in everyone:
        state = member["state"]
        if member["joined"] and status["state"] not in OVER:
            state = "online" if member["online"] else "offline"
        facts = []
        if member in status["edges"]:
            facts.append("edge")
        elif member["edge"]:
            facts.append(f"via {member['edge']}")
        if state == "pending":
            facts.append("has not accepted this training")
        if member["disagrees"]:
            state = "refused"
            facts.append(f"disagrees in {', '.join(member['disagrees'])}")
        elif attempt := member["attempt"]:
            facts.append(f"was refused: {attempt['refusal']}" if attempt["refusal"] else "has opened its invitation")
        if member["chosen"]:
            facts.append("training alone did best" if member["chosen"] == _ALONE else f"chose {member['chosen']}")
        facts += _scores(member, status["metric"])
        lines.append(f"  {member['name']:<{width}}  {state:<8} {'; '.join(facts)}".rstrip())
    if status["has_report"]:
        lines.append(f"Report: {home.team_folder(status['id']) / 'report.html'}")
    return list(map(visible, lines))


def _scores(member: dict[str, Any], metric: str | None) -> list[str]:
    scores = {label: entry["test"] for label, entry in member["test"].items()} or member["val"]
    shown = ", ".join(f"{label} {score:.4g}" for label, score in scores.items() if score is not None)
    return [f"{'test' if member['test'] else 'validation'} {metric}: {shown}"] if shown else []


def wait_for(home: Home, team: int, say: Callable[[str], None], every: float = _SAY_SECONDS) -> dict[str, Any]:
    """Waits until the team is over or cannot go on, and returns its status. It says what has changed `every` few
    seconds.
    """
    said = ""
    last = time.monotonic()
    while (found := team_by_id(home, team)).state not in OVER and not found.error:
        if time.monotonic() - last >= every:
            last = time.monotonic()
            if (line := headline(team_status(home, found))) != said:
                say(said := line)
        time.sleep(_LOOK_SECONDS)
    return team_status(home, found)


def once_ended(home: Home, team: Team) -> Team:
    """Returns the team, after a short wait if it is about to be over. Its members end before its report is written."""
    give_up = time.monotonic() + _ENDING_SECONDS
    while team.state in ("finishing", "stopping") and home.pulse.exists() and time.monotonic() < give_up:
        time.sleep(_LOOK_SECONDS)
        team = team_by_id(home, team.id)
    return team


def wait_for_survey(home: Home, team: int) -> dict[str, Any]:
    """Waits until a team that was just started has agreed on its columns, has failed to, or must wait for somebody."""
    while True:
        status = team_status(home, team_by_id(home, team))
        is_awaiting_absent = any(member["awaited"] and not member["online"] for member in status["members"])
        is_held = status["hold_up"] or is_awaiting_absent or not status["serving"]
        if status["state"] != "running" or status["metric"] or is_held:
            return status
        time.sleep(_LOOK_SECONDS)
