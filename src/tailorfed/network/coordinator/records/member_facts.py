"""Stores what a member has said about itself: its introduction, and the columns in which it disagrees with the team."""

from __future__ import annotations

import json
from collections.abc import Sequence

from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.members import Member, changed
from tailorfed.network.protocol import Introduction


def read_fact(home: Home, name: str) -> str | None:
    row = home.execute("SELECT value FROM facts WHERE name = ?", name).fetchone()
    return None if row is None else str(row[0])


def write_fact(home: Home, name: str, value: str | None) -> bool:
    """Stores a named value, or removes it if it is None. Returns whether it has changed."""
    if read_fact(home, name) == value:
        return False
    if value is None:
        home.execute("DELETE FROM facts WHERE name = ?", name)
    else:
        home.execute("REPLACE INTO facts VALUES (?, ?)", name, value)
    return True


def set_introduction(home: Home, member: Member, introduction: Introduction) -> None:
    with home.transaction():
        if write_fact(home, f"introduction {member.member_id}", introduction.model_dump_json()):
            changed(home, member.team)


def introduction_of(home: Home, member: Member) -> Introduction | None:
    stored = read_fact(home, f"introduction {member.member_id}")
    return None if stored is None else Introduction.model_validate_json(stored)


def set_disagreement(home: Home, member: Member, columns: Sequence[str]) -> None:
    """Records the columns in which the member's file differs from the team's. With no columns, it agrees."""
    named = list(dict.fromkeys(columns))
    with home.transaction():
        if write_fact(home, f"disagreement {member.row_id}", json.dumps(named) if named else None):
            changed(home, member.team)
            if named:
                home.audit(f"member {member.name}", "was refused for its columns", member.team, ", ".join(named))


def disagreement_of(home: Home, member: Member) -> list[str]:
    return json.loads(read_fact(home, f"disagreement {member.row_id}") or "[]")
