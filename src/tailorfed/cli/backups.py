"""`tailorfed backup` and `tailorfed restore`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from tailorfed.cli.sites import say
from tailorfed.cli.teams import actor


def backup(
    home: Annotated[Path, typer.Argument(metavar="HOME", help="The coordinator's folder")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The .zip to write; an earlier backup is replaced")],
) -> None:
    """Copy a coordinator's whole home into one file, even while it serves."""
    from tailorfed.network.coordinator.backup import back_up
    from tailorfed.network.coordinator.records.home import Home

    file = file.expanduser()
    back_up(Home(home), file, actor())
    say(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB). It holds the coordinator's keys, so keep it private.")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `tailorfed backup` wrote")],
    home: Annotated[Path, typer.Argument(metavar="HOME", help="A folder that is new or empty")],
) -> None:
    """Make a coordinator's home from a backup. Its trainings go on from the backup's round."""
    from tailorfed.network.coordinator import backup
    from tailorfed.network.coordinator.records.status import team_status
    from tailorfed.network.coordinator.records.teams import all_teams

    restored = backup.restore(file.expanduser(), home.expanduser(), actor())
    for team in all_teams(restored):
        say(f"{team.name}: {team.state}, after round {team_status(restored, team)['round']}.")
    say("Members, accounts and passwords are as they were then. Revoke or remove again whoever has lost access since.")
    say(f"Then run `tailorfed serve {home}` at the same address as before.")
