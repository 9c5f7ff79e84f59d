"""Decides which members a team can start with."""

from __future__ import annotations

from tailorfed.data.phrases import listed
from tailorfed.errors import InputError
from tailorfed.experiment.settings.protection_options import DEFAULT_MIN_MEMBERS
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.member_facts import disagreement_of, introduction_of
from tailorfed.network.coordinator.records.members import Member, members_of
from tailorfed.network.coordinator.records.teams import Team


def founders(home: Home, team: Team) -> list[Member]:
    """Returns the members that have joined, except those whose files are known to disagree with the team's."""
    joined = [member for member in members_of(home, team.id) if member.state == "joined" and member.role == "member"]
    return [member for member in joined if not disagreement_of(home, member)]


def fewest_founders(home: Home, team: Team, members: list[Member]) -> int:
    """Returns how many members the task's sums need, or more if one of the `members` insists."""
    settings = team.task.settings()
    introductions = [introduction_of(home, member) for member in members]
    insisted = [introduction.fewest_members for introduction in introductions if introduction]
    if settings.protection.secure_sum or settings.protection.encrypt:
        return max([settings.protection.min_members or DEFAULT_MIN_MEMBERS, *insisted])
    return max([team.task.hidden.min_members, *insisted]) if team.task.hidden else 1


def check_enough_founders(home: Home, team: Team) -> None:
    """Raises `InputError` if too few members have joined to start."""
    members = founders(home, team)
    if not members:
        if _pending(home, team):
            raise InputError(f"Nobody has accepted the new task of {team.name} yet. {_pending(home, team)}")
        raise InputError(f"Nobody has joined {team.name} yet. Invite members, and start once they have joined.")
    if len(members) < (fewest := fewest_founders(home, team, members)):
        raise InputError(
            f"What a member of {team.name} sends must be hidden among {fewest} members, and it has only "
            f"{len(members)}. {_pending(home, team) or 'Invite more, and start again.'} Or use `tailorfed team "
            "correct` for a lower --min-members, or for --no-secure-sum, if its members accept that."
        )


def _pending(home: Home, team: Team) -> str | None:
    """Returns a sentence on the members that have yet to accept the latest task, if there are any."""
    names = [member.name for member in members_of(home, team.id) if member.state == "pending"]
    return f"It waits for {listed(names)} to accept with `tailorfed join`." if names else None
