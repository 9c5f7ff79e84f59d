"""The commands for a team's several trainings: the initiator's, and a member's view of its own folder."""

from __future__ import annotations

import json as json_format
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tailorfed.cli import inquiries, teams
from tailorfed.cli.options import with_options
from tailorfed.cli.sites import say
from tailorfed.cli.teams import HomeFolder, Json, Name
from tailorfed.cli.training import ClientModel, Config, Methods, Set
from tailorfed.data.options import DataOptions
from tailorfed.data.phrases import listed
from tailorfed.errors import InputError
from tailorfed.experiment.settings.options import RunOptions
from tailorfed.experiment.streams.settings import StreamOptions


@with_options(DataOptions, RunOptions, StreamOptions, only=teams.TASK_OPTIONS)
def retrain(
    context: typer.Context,
    name: Name,
    home: HomeFolder,
    warm: Annotated[
        bool | None,
        typer.Option("--warm/--cold", help="Start from the last models, or from scratch", show_default=False),
    ] = None,
    unset: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Options of the last task to leave out, such as dp-epsilon")
    ] = None,
    about: teams.About = None,
    columns: teams.Columns = None,
    dictionary: teams.Dictionary = None,
    no_secure_sum: teams.NoSecureSum = False,
    method: Methods = None,
    set: Set = None,
    model: teams.Model = None,
    client_model: ClientModel = None,
    patience: teams.Patience = None,
    config: Config = None,
    yes: Annotated[bool, typer.Option("--yes", help="Go on although members have not collected their models")] = False,
    **options: Any,
) -> None:
    """Define the next training from the last one's task and these changes. Members accept it with `join`."""
    from tailorfed.network.coordinator.admin import next_training
    from tailorfed.network.coordinator.admin.changed_request import changed_request
    from tailorfed.network.coordinator.records.members import members_of
    from tailorfed.network.coordinator.records.trainings import uncollected
    from tailorfed.network.task_changes import task_changes
    from tailorfed.network.wording import describe_state

    opened, last = teams.open_ended_team(home, name)
    is_correction = last.state == "waiting"
    if context.info_name == "correct" and not is_correction:
        raise InputError(f"{describe_state(last.name, last.state)}. Only a training that has not started is corrected.")
    changes, public = teams.asked_for(
        name, about, columns, dictionary, no_secure_sum, method, set, model, client_model, patience,
        last.task.stream is not None, config, options,
    )  # fmt: skip
    left_out = [part.strip() for text in unset or () for part in text.split(",") if part.strip()]
    request = changed_request(next_training.last_request(opened, last), changes, left_out)
    if warm is None:
        warm = is_correction and last.task.warm_from is not None
    _confirm_loss(uncollected(opened, last), last.training, yes)
    team = next_training.retrain(opened, last, request, teams.actor(), warm=warm, custom_code=True, public=public)

    start = f"from the models of training {team.task.warm_from}" if warm else "from scratch"
    done = "Corrected" if is_correction else "Defined"
    say(f"{done} training {team.training} of {team.name}, to train {', '.join(team.task.methods)} {start}.")
    if changed := task_changes(last.task, team.task):
        say(f"Changed: {'; '.join(changed)}.")
    if team.task.hidden is None:
        say("The coordinator will see each member's messages. Members read that before they accept.")
    if any(member.state == "pending" for member in members_of(opened, team.id)):
        say("Members accept it by running their `tailorfed join` again. Then run `tailorfed team start`.")


def _confirm_loss(absent: list[str], training: int, yes: bool) -> None:
    """Stops unless the user agrees that these members never get their models."""
    if not absent:
        return
    say(f"{listed(absent)} did not collect the models of training {training}, and after this cannot.")
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("Nothing was changed. Let them run `tailorfed join` first, revoke them, or add --yes.")
    typer.confirm("Go on?", abort=True, err=True)


def compare(team: Name, home: HomeFolder, json: Json = False) -> None:
    """Show a team's trainings side by side, with its privacy ledger."""
    from tailorfed.network.coordinator.admin.comparing import compare_trainings, comparison_lines

    comparison = compare_trainings(*teams.open_ended_team(home, team))
    print(json_format.dumps(comparison, indent=1) if json else "\n".join(comparison_lines(comparison)))


def delete(
    team: Name,
    home: HomeFolder,
    training: Annotated[int | None, typer.Option(metavar="N", help="Only this training's report and weights")] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do not ask, even if members have not collected their models")
    ] = False,
) -> None:
    """Delete a team or one training for good. Members keep the models that they have collected."""
    from tailorfed.network.coordinator.admin import deleting
    from tailorfed.network.coordinator.records.trainings import uncollected

    opened, found = teams.open_ended_team(home, team)
    what = found.name if training is None else f"training {training} of {found.name}"
    if training in (None, found.training):
        _confirm_loss(uncollected(opened, found), found.training, yes)
    if not yes and sys.stdin and sys.stdin.isatty():
        typer.confirm(f"Delete {what} for good?", abort=True, err=True)
    if training is None:
        deleting.delete_team(opened, found, teams.actor())
    else:
        deleting.delete_training(opened, found, training, teams.actor())
    say(f"Deleted {what}.")


teams.app.command()(retrain)
teams.app.command("correct", help="Change the task of a training that has not started. Members accept it again.")(
    retrain
)
teams.app.command()(inquiries.diagnose)
teams.app.command()(inquiries.evaluate)
teams.app.command()(compare)
teams.app.command()(delete)


def trainings(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A member's --out")],
    use: Annotated[int | None, typer.Option(metavar="N", help="Predict with this training from now on")] = None,
    json: Json = False,
) -> None:
    """List the trainings in a member's folder, or go back to an earlier one."""
    from tailorfed.network.member.store import overview

    if use is not None:
        overview.use_training(folder.expanduser(), use)
    found = overview.overview(folder.expanduser())
    print(json_format.dumps(found, indent=1) if json else "\n".join(overview.overview_lines(found)))
