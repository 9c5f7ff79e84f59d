"""Keeps a trace of joins that did not happen, so that the initiator need not guess why nobody comes."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tailorfed.errors import InputError
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.member_facts import read_fact, write_fact
from tailorfed.network.coordinator.records.members import Member

_MOST_ENTRIES = 10  # in the audit log, for one invitation
_QUIET_SECONDS = 600  # between entries on unknown invitations, which anyone can cause


def note_attempt(home: Home, member: Member, refusal: str | None = None) -> None:
    """Records that a member's invitation was opened, or why it was refused."""
    with home.transaction():
        logged = _stored(home, member).get("logged", [])
        if refusal not in logged and len(logged) < _MOST_ENTRIES:
            action = "had a join refused" if refusal else "opened its invitation"
            home.audit(f"{member.role} {member.name}", action, member.team, refusal or "")
            logged.append(refusal)
        stored = {"invitation": member.invitation, "logged": logged, "time": time.time(), "refusal": refusal}
        write_fact(home, _fact(member), json.dumps(stored))


@contextmanager
def noting_refusal(home: Home, member: Member) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        note_attempt(home, member, str(error))
        raise


def note_unknown_invitation(home: Home, address: str) -> None:
    """Records that somebody came with an invitation that was revoked or replaced, or never made."""
    if time.time() - float(read_fact(home, "unknown invitation") or 0) >= _QUIET_SECONDS:
        with home.transaction():
            write_fact(home, "unknown invitation", str(time.time()))
            home.audit(f"unknown at {address}", "had a join refused", detail="Its invitation is revoked or unknown.")


def last_attempt(home: Home, member: Member) -> dict[str, Any] | None:
    """Returns when a member's unused invitation was last tried, and why the coordinator refused it, if it did."""
    stored = _stored(home, member) if member.expires is not None else {}
    return {"time": stored["time"], "refusal": stored["refusal"]} if stored else None


def _stored(home: Home, member: Member) -> dict[str, Any]:
    stored = json.loads(read_fact(home, _fact(member)) or "{}")
    return stored if stored.get("invitation") == member.invitation else {}


def _fact(member: Member) -> str:
    return f"attempt {member.row_id}"
