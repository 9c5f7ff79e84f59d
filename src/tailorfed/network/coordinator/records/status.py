"""A team's status, as `team status --json` and the console show it. Keys are added, and never renamed."""

from __future__ import annotations

import json
import time
from typing import Any

from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.join_attempts import last_attempt
from tailorfed.network.coordinator.records.member_facts import disagreement_of, introduction_of, read_fact
from tailorfed.network.coordinator.records.members import Member, members_of
from tailorfed.network.coordinator.records.teams import OVER, Team
from tailorfed.network.protocol import HEARTBEAT_SECONDS, slower_heartbeat
from tailorfed.report.sections.protection import protections

_ONLINE_SECONDS = 4 * HEARTBEAT_SECONDS


def team_status(home: Home, team: Team) -> dict[str, Any]:
    """Returns the team's state, progress, members and latest scores."""
    training = home.execute("SELECT * FROM trainings WHERE team = ?", team.id).fetchone()
    snapshot = json.loads(training["glance"])
    waiting = set(json.loads(training["waiting"]))
    protection = snapshot.get("protection") or team.task.settings().protection_summary()
    is_at_work = team.state in ("running", "finishing")
    everyone = members_of(home, team.id)
    online_seconds = _ONLINE_SECONDS + (slower_heartbeat(len(everyone), team.task.patience) or 0)
    query = "SELECT tenure, content IS NOT NULL FROM scores JOIN members USING (tenure) WHERE team = ?"
    collected = {member_id: bool(has_answered) for member_id, has_answered in home.execute(query, team.id)}

    def described(member: Member) -> dict[str, Any]:
        joined = member.state == "joined"
        expired = member.state == "invited" and (member.expires or 0) < time.time()
        return {
            "id": member.row_id,
            "name": member.name,
            "joined": joined,
            "state": "expired" if expired else member.state,
            "online": joined and time.time() - (member.seen or 0) < online_seconds,
            "awaited": joined and member.member_id in waiting and team.state not in OVER,
            "seen": member.seen,
            "invitation_expires": member.expires,
            "edge": member.edge,
            "n_train": _train_rows(home, member),  # only where the task leaves it open
            "disagrees": disagreement_of(home, member),  # the columns for which it was refused
            "val": snapshot.get("val", {}).get(member.member_id, {}),  # its latest validation score, by method
            "test": snapshot.get("test", {}).get(member.member_id, {}),  # at the end: test, gain, interval and verdict
            "chosen": snapshot.get("chosen", {}).get(member.member_id),  # the method that did best for it, if it tells
            "collected": collected.get(member.member_id),  # its models; None until the end, or if it has not trained
            "attempt": last_attempt(home, member),
        }

    return {
        "id": team.id,
        "name": team.name,
        "training": team.training,  # counted from 1. All that follows describes this one
        "state": team.state,
        "error": team.error,
        "created": team.created,
        "serving": home.pulse.exists() and time.time() - home.pulse.stat().st_mtime < _ONLINE_SECONDS,
        "round": training["round"],
        "rounds": training["rounds"],
        "metric": snapshot.get("metric"),
        "best_method": snapshot.get("best_method"),
        "failed_methods": snapshot.get("failed", {}),
        "groups": snapshot.get("groups", {}),  # by method: the latest, and at the end those of the round that was kept
        "notes": snapshot.get("notes", []),
        "warnings": snapshot.get("warnings", []),
        "protections": [{"name": name, "meaning": words} for name, words in protections(protection)],
        "hold_up": read_fact(home, f"hold-up {team.id}") if is_at_work else None,  # why it waits, and the ways out
        "has_report": team.state != "waiting" and (home.team_folder(team.id) / "report.html").exists(),
        "task": team.task.model_dump(mode="json"),
        "members": [described(member) for member in everyone if member.role == "member"],
        "edges": [described(member) for member in everyone if member.role == "edge"],
    }


def _train_rows(home: Home, member: Member) -> int | None:
    if (introduction := introduction_of(home, member)) is not None:
        return introduction.train_rows
    return member.train_rows or None  # as format 1 stored it


def team_curves(home: Home, team: int) -> dict[str, list[dict[str, Any]]]:
    """Returns for each method the validation score and loss of every scored round, with the bytes so far."""
    curves: dict[str, list[dict[str, Any]]] = {}
    for (content,) in home.execute("SELECT content FROM rounds WHERE team = ? ORDER BY step", team):
        for label, point in json.loads(content)["points"].items():
            curves.setdefault(label, []).append(point)
    return curves


def team_collaboration(home: Home, team: int) -> tuple[list[str], dict[str, Any]]:
    """Returns the members' names, and the latest [members, members] map of each method that has one."""
    from tailorfed.store.codec import decode_arrays

    path = home.team_folder(team) / "collaboration.safetensors"
    if not path.exists():
        return [], {}
    maps, about = decode_arrays(path.read_bytes())
    return about["members"], maps
