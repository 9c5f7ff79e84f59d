"""Phrases that coordinators, members and edges share."""

from __future__ import annotations


def stands(team: str, state: str) -> str:
    return f"{team} has failed" if state == "failed" else f"{team} is {state}"
