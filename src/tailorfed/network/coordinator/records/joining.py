"""Exchanges an invitation for a credential."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from tailorfed.errors import InputError
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.member_facts import set_disagreement
from tailorfed.network.coordinator.records.members import Member, changed
from tailorfed.network.coordinator.records.teams import OPEN, Team, team_by_id
from tailorfed.network.credentials import new_secret
from tailorfed.network.protocol import Acceptance, AgreedSettings, M, Offer, Welcome, parse_message
from tailorfed.network.task_code import load_prediction_task
from tailorfed.network.wording import describe_state

if TYPE_CHECKING:
    from tailorfed.data.sites import Survey


def invitation_fault(member: Member | None) -> str | None:
    """Returns why this member's invitation cannot be used, or None if it can."""
    if member is None:
        return "The coordinator does not know this invitation. It was revoked or replaced: ask for a new one."
    if member.expires is None:
        return "The invitation has been used. Go on with the --out that used it, or ask for a new one."
    return "The invitation has expired. Ask for a new one." if member.expires < time.time() else None


def agreed_settings_of(home: Home, team: int) -> AgreedSettings | None:
    """Returns the team's agreed settings, or None before it has started."""
    row = home.execute("SELECT content FROM charters WHERE team = ?", team).fetchone()
    return None if row is None else AgreedSettings.model_validate_json(row[0])


def survey_of(home: Home, team: Team, members: Sequence[Member]) -> Survey:
    """Returns a new survey of these members' columns."""
    from tailorfed.data.sites import Profile, Survey

    query = "SELECT content FROM profiles WHERE member = ?"
    profiles = {one.name: Profile.stored(json.loads(home.execute(query, one.row_id).fetchone()[0])) for one in members}
    task = team.task
    load_prediction_task(task, team.code)
    return Survey(
        profiles, task.data_options(), task.given_outline(), is_noisy=task.settings().protection.dp_level == "row"
    )


def offer(home: Home, member: Member) -> Offer:
    """Returns what this member's invitation is for."""
    team = team_by_id(home, member.team)
    agreed = agreed_settings_of(home, member.team)
    return Offer(
        team=team.name,
        team_uid=team.uid,
        name=member.name,
        role=member.role,
        edge=member.edge,
        task=team.task.model_dump(mode="json"),
        outline=agreed.outline if agreed and member.role == "member" else None,
        agreed_schema=agreed.agreed_schema if agreed else None,
    )


def accept(home: Home, invited: Member, acceptance: Acceptance) -> Welcome:
    """Admits an invited member. It may be repeated with the same credential, since the answer can be lost."""
    if acceptance.profile and "disagrees" in acceptance.profile:
        _note_misfit(home, invited, acceptance.profile)
    with home.transaction():
        row = home.execute("SELECT * FROM members WHERE invitation = ?", invited.invitation).fetchone()
        member = None if row is None else Member.of(row)
        if member and member.member_id and member.expires is None and member.credential == acceptance.credential_hash:
            return Welcome(member_id=member.member_id)
        if fault := invitation_fault(member):
            raise InputError(fault)
        assert member is not None
        if home.execute("SELECT 1 FROM members WHERE credential = ?", acceptance.credential_hash).fetchone():
            raise InputError("That credential is in use. Make a new one.")
        team = team_by_id(home, member.team)
        member_id = member.member_id
        if member_id is None or acceptance.member_id != member_id:
            if team.state not in OPEN and member.role == "member":
                raise InputError(f"{describe_state(team.name, team.state)}, so nobody new can join.")
            member_id = new_secret()[:24]
            if member.role == "member":
                _store_profile(home, member, json.dumps(acceptance.profile))
            elif acceptance.profile is not None:
                raise InputError("This invitation is for an edge. Use it with `tailorfed edge`.")
        statement = (
            "UPDATE members SET state = 'joined', expires = NULL, credential = ?, tenure = ?, seen = ? WHERE id = ?"
        )
        home.execute(statement, acceptance.credential_hash, member_id, time.time(), member.row_id)
        changed(home, team.id)
        home.audit(f"{member.role} {member.name}", "joined", team.id)
    return Welcome(member_id=member_id)


def replace_profile(home: Home, member: Member, body: bytes) -> Welcome:
    """Stores the new profile of a member that has mended its file. It is checked again before the member trains."""
    if member.role != "member" or member.member_id is None:
        raise InputError("An edge has no data to describe.")
    with home.transaction():
        _store_profile(home, member, body)
    return Welcome(member_id=member.member_id)


def _store_profile(home: Home, member: Member, content: str | bytes) -> None:
    from tailorfed.data.sites import Profile

    home.execute("REPLACE INTO profiles VALUES (?, ?)", member.row_id, _read(Profile, content).model_dump_json())
    set_disagreement(home, member, [])


def _note_misfit(home: Home, invited: Member, misfit: dict[str, Any]) -> NoReturn:
    """Records the columns for which an invited member's file does not fit. The invitation stays valid."""
    from tailorfed.data.sites import Misfit

    if fault := invitation_fault(invited):
        raise InputError(fault)
    if invited.role == "member" and invited.state == "invited":
        set_disagreement(home, invited, _read(Misfit, json.dumps(misfit)).disagrees)
    raise InputError("The initiator can see that your data was refused, and for which columns.")


def _read(kind: type[M], content: str | bytes) -> M:
    try:
        return parse_message(kind, content)
    except ValueError as error:
        raise InputError(f"The file's description is refused: {error}.") from None
