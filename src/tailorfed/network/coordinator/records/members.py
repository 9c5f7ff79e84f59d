"""Who belongs to a team: invitations, credentials, leaving and revoking."""

from __future__ import annotations

import json
import sqlite3
import time
from dataclasses import dataclass, field
from typing import Literal

from tailorfed.data.owners import natural_key
from tailorfed.errors import InputError, did_you_mean
from tailorfed.network.coordinator.records.home import Home, NotFoundError
from tailorfed.network.coordinator.records.teams import Team, checked_name
from tailorfed.network.credentials import Address, Invitation, hashed, new_secret

DEFAULT_HOURS = 72.0
_MOST_HOURS = 24 * 365


@dataclass(frozen=True)
class Member:
    """A member or an edge, from its invitation on. `row_id` stays for life, and `member_id` changes with its folder."""

    row_id: int
    team: int
    name: str
    role: Literal["member", "edge"]
    edge: str | None  # the edge that it connects to
    state: Literal["invited", "joined", "pending", "left", "revoked"]  # pending until it accepts the latest task
    invitation: str | None = field(repr=False)  # hashed, as the credential is
    expires: float | None  # None once the invitation is used
    credential: str | None = field(repr=False)
    member_id: str | None  # names the folder that holds its state; a member that starts afresh gets a new one
    train_rows: int | None
    address: str | None  # an edge's, as JSON
    seen: float | None

    @classmethod
    def of(cls, row: sqlite3.Row) -> Member:
        """Returns the member that a row of the table `members` describes. The fields are in the columns' order."""
        return cls(*row)


def members_of(home: Home, team: int) -> list[Member]:
    found = [Member.of(row) for row in home.execute("SELECT * FROM members WHERE team = ?", team)]
    return sorted(found, key=lambda member: natural_key(member.name))


def member_named(home: Home, team: Team, name: str) -> Member:
    members = {member.name: member for member in members_of(home, team.id)}
    if name.strip() not in members:
        raise NotFoundError(f"{team.name} has no member {name!r}. {did_you_mean(name, members)}")
    return members[name.strip()]


def holder_of(home: Home, kind: Literal["invitation", "credential"], secret: str) -> Member | None:
    """Returns the member that has this invitation or credential, if any."""
    row = home.execute(f"SELECT * FROM members WHERE {kind} = ?", hashed(secret)).fetchone()
    return None if row is None else Member.of(row)


def changed(home: Home, team: int) -> None:
    """Tells the team's thread that it must read the members again."""
    home.execute("UPDATE teams SET revision = revision + 1 WHERE id = ?", team)


def invite(
    home: Home,
    team: Team,
    name: str,
    actor: str,
    *,
    hours: float = DEFAULT_HOURS,
    edge: str | None = None,
    role: Literal["member", "edge"] = "member",
) -> str:
    """Returns a new invitation, which ends that name's earlier one. A member stays joined until the new one is used."""
    name = checked_name(name, role)
    secret = new_secret()
    if not 0 < hours <= _MOST_HOURS:
        raise InputError(f"An invitation lasts more than 0 and at most {_MOST_HOURS} hours, not {hours:g}.")
    if role == "edge":
        _check_takes_edges(team)
    with home.transaction():
        namesakes = [one for one in members_of(home, team.id) if one.name.casefold() == name.casefold()]
        for other in namesakes:
            if (other.name, other.role) != (name, role):
                raise InputError(f"{team.name} has the {other.role} {other.name!r} already. Choose another name.")
        address = home.address() if edge is None else _address_of_edge(home, team, edge, role)
        statement = """
            INSERT INTO members (team, name, role, edge, state, invitation, expires)
            VALUES (?, ?, ?, ?, 'invited', ?, ?)
            ON CONFLICT (team, name) DO UPDATE SET invitation = excluded.invitation, expires = excluded.expires,
                edge = iif(state = 'joined', edge, excluded.edge),
                state = iif(state IN ('joined', 'pending'), state, 'invited')
        """
        edge = None if edge is None else edge.strip()
        if any(one.state == "joined" and one.edge != edge for one in namesakes):
            raise InputError(f"{name} has joined by another way. To move it, revoke it first, then invite it again.")
        home.execute(statement, team.id, name, role, edge, hashed(secret), time.time() + 3600 * hours)
        home.audit(actor, f"invited the {role}", team.id, name)
    return Invitation(address, secret).text()


def _check_takes_edges(team: Team) -> None:
    # These load PyTorch, which the other `team` commands do without.
    from tailorfed.network.hiding import check_through_edges
    from tailorfed.network.task_code import task_methods

    check_through_edges(team.task, task_methods(team.task, team.code))


def _address_of_edge(home: Home, team: Team, name: str, role: str) -> Address:
    if role == "edge":
        raise InputError("An edge connects to the coordinator, not to another edge. Leave out --edge.")
    edge = member_named(home, team, name)
    if edge.role != "edge":
        raise InputError(f"{edge.name} is a member, not an edge. Invite an edge with --as-edge.")
    if edge.state != "joined" or edge.address is None:
        raise InputError(f"The edge {edge.name} has no address yet. Start it first with `tailorfed edge`.")
    return Address(**json.loads(edge.address))


def dismiss(home: Home, member: Member, state: Literal["left", "revoked"], actor: str) -> None:
    """Ends a member's invitation and credential at once. What it has contributed stays in the models."""
    with home.transaction():
        statement = "UPDATE members SET state = ?, invitation = NULL, expires = NULL, credential = NULL WHERE id = ?"
        home.execute(statement, state, member.row_id)
        changed(home, member.team)
        home.audit(
            actor, "left the team" if state == "left" else f"revoked the {member.role}", member.team, member.name
        )
