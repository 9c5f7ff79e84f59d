"""The `team` commands that ask the members something, and train nothing."""

from __future__ import annotations

import json as json_format
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailorfed.cli import teams
from tailorfed.cli.sites import say
from tailorfed.cli.teams import HomeFolder, Json, Name
from tailorfed.data.phrases import listed
from tailorfed.errors import InputError

if TYPE_CHECKING:
    from tailorfed.network.protocol import InquiryKind

Again = Annotated[bool, typer.Option("--again", help="Ask anew, although these members have answered")]
Now = Annotated[bool, typer.Option("--now", help="Begin with the members that are there")]
Wait = Annotated[bool, typer.Option("--wait", help="However long absent members take")]
_ABSENT_SECONDS = 30.0
_LOOK_SECONDS = 0.2


def diagnose(
    team: Name, home: HomeFolder, again: Again = False, now: Now = False, wait: Wait = False, json: Json = False
) -> None:
    """Say how the members' data differ, before a training starts or after it."""
    _ask(home, team, "diagnose", again, now, wait, json)


def evaluate(
    team: Name, home: HomeFolder, again: Again = False, now: Now = False, wait: Wait = False, json: Json = False
) -> None:
    """Score the last training's models at every member, on the people who have come since."""
    _ask(home, team, "evaluate", again, now, wait, json)


def _ask(home: Path, name: str, kind: InquiryKind, again: bool, now: bool, wait: bool, json: bool) -> None:
    from tailorfed.network.coordinator.admin.inquiries import ask, inquiry_status
    from tailorfed.network.inquiry_words import result_lines

    opened, team = teams.open_ended_team(home, name)
    status = inquiry_status(opened, team, kind)
    if status["is_current"] and not (status["is_open"] or again):
        say("The members have answered this already. --again asks them anew.")
    else:
        earlier = status["result"]
        ask(opened, team, kind, teams.actor(), is_hurried=now)
        awaited: list[str] = []
        since = time.monotonic()
        while (status := inquiry_status(opened, team, kind))["is_open"]:
            if status["awaited"] != awaited:
                awaited = status["awaited"]
                since = time.monotonic()
                if awaited and not now:
                    say(f"Waiting for {listed(awaited)} to run `tailorfed join` again.")
            if awaited and not wait and time.monotonic() - since > _ABSENT_SECONDS:
                say("The question stays open. Run this again for the answer, or with --now to go on without them.")
                raise typer.Exit(1)
            time.sleep(_LOOK_SECONDS)
        if status["result"] == earlier:
            raise InputError(f"{team.name} has moved on before its members answered.")
    result = status["result"]
    if result["error"]:
        raise InputError(result["error"])
    print(json_format.dumps(result, indent=1) if json else "\n".join(result_lines(result)))
