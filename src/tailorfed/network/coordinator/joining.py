"""From an invitation to a credential."""

from __future__ import annotations

import json
import time
from typing import TYPE_CHECKING

from tailorfed.errors import InputError
from tailorfed.network.coordinator.home import Home
from tailorfed.network.coordinator.members import Member, changed, members_of
from tailorfed.network.coordinator.teams import OPEN, team_by_id
from tailorfed.network.credentials import new_secret
from tailorfed.network.protocol import Acceptance, Charter, Offer, Welcome, parse_message
from tailorfed.network.wording import stands

if TYPE_CHECKING:
    from tailorfed.data.sites import Outline, Profile


def invitation_fault(member: Member | None) -> str | None:
    if member is None:
        return "The coordinator does not know this invitation. It was revoked or replaced: ask for a new one."
    if member.expires is None:
        return "The invitation has been used. Go on with the --out that used it, or ask for a new one."
    return "The invitation has expired. Ask for a new one." if member.expires < time.time() else None


def charter_of(home: Home, team: int) -> Charter | None:
    row = home.execute("SELECT content FROM charters WHERE team = ?", team).fetchone()
    return row and Charter.model_validate_json(row[0])


def profile_of(home: Home, member: Member) -> Profile:
    from tailorfed.data.sites import Profile

    return Profile.model_validate_json(
        home.execute("SELECT content FROM profiles WHERE member = ?", member.id).fetchone()[0]
    )


def _outline(home: Home, newcomer: Member) -> Outline | None:
    """Of the first few who have joined; all fit each other."""
    from tailorfed.data.sites import outline_of

    others = [one for one in members_of(home, newcomer.team) if one.state == "joined" and one.train_rows is not None]
    return outline_of([profile_of(home, one) for one in others if one.id != newcomer.id][:8])


def offer(home: Home, member: Member) -> Offer:
    team, charter = team_by_id(home, member.team), charter_of(home, member.team)
    outline = _outline(home, member) if member.role == "member" else None
    return Offer(
        team=team.name,
        team_uid=team.uid,
        name=member.name,
        role=member.role,
        edge=member.edge,
        task=team.task.model_dump(mode="json"),
        outline=outline.model_dump(mode="json") if outline else None,
        agreed_schema=charter.agreed_schema if charter else None,
    )


def accept(home: Home, invited: Member, acceptance: Acceptance) -> Welcome:
    """It may be repeated with the same credential, since the answer can be lost."""
    with home.transaction():
        row = home.execute("SELECT * FROM members WHERE invitation = ?", invited.invitation).fetchone()
        member = row and Member(**row)
        if member and member.tenure and member.expires is None and member.credential == acceptance.credential_hash:
            return Welcome(tenure=member.tenure)
        if fault := invitation_fault(member):
            raise InputError(fault)
        if home.execute("SELECT 1 FROM members WHERE credential = ?", acceptance.credential_hash).fetchone():
            raise InputError("That credential is in use. Make a new one.")
        team, tenure = team_by_id(home, member.team), member.tenure
        if tenure is None or acceptance.tenure != tenure:
            if team.state not in OPEN and member.role == "member":
                raise InputError(f"{stands(team.name, team.state)}, so nobody new can join.")
            tenure = new_secret()[:24]
            (_take_profile if member.role == "member" else _check_edge)(home, member, acceptance)
        statement = (
            "UPDATE members SET state = 'joined', expires = NULL, credential = ?, tenure = ?, seen = ? WHERE id = ?"
        )
        home.execute(statement, acceptance.credential_hash, tenure, time.time(), member.id)
        changed(home, team.id)
        home.audit(f"{member.role} {member.name}", "joined", team.id)
    return Welcome(tenure=tenure)


def _take_profile(home: Home, member: Member, acceptance: Acceptance) -> None:
    from tailorfed.data.schema import Schema
    from tailorfed.data.sites import Profile, check_fits, check_fits_schema

    try:
        profile = parse_message(Profile, json.dumps(acceptance.profile))
    except ValueError as error:
        raise InputError(f"The file's description is refused: {error}.") from None
    if charter := charter_of(home, member.team):
        check_fits_schema(profile, Schema.model_validate(charter.agreed_schema))
    elif outline := _outline(home, member):
        check_fits(profile, outline)
    home.execute("REPLACE INTO profiles VALUES (?, ?)", member.id, profile.model_dump_json())
    home.execute("UPDATE members SET train_rows = ? WHERE id = ?", profile.n_train, member.id)


def _check_edge(home: Home, member: Member, acceptance: Acceptance) -> None:
    if acceptance.profile is not None:
        raise InputError("This invitation is for an edge. Use it with `tailorfed edge`.")
