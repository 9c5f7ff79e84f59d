"""`tailorfed team`: what an initiator does. These work on the coordinator's home, whether it is running or not."""

from __future__ import annotations

import getpass
import json as json_format
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tailorfed.cli.options import given, pairs, with_options
from tailorfed.cli.sites import say
from tailorfed.cli.training import ClientModel, Config, Methods, Set, merge_with_config
from tailorfed.data.options import DataOptions, flag
from tailorfed.errors import InputError
from tailorfed.experiment.settings.options import RunOptions
from tailorfed.experiment.settings.settings import NOT_FOR_TEAMS
from tailorfed.experiment.streams.settings import StreamOptions

if TYPE_CHECKING:
    from tailorfed.network.coordinator.records.home import Home
    from tailorfed.network.coordinator.records.teams import Team
    from tailorfed.network.task import TeamRequest

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Create a team, invite members, and train.")
Name = Annotated[str, typer.Argument(metavar="TEAM", help="The team's name")]
MemberName = Annotated[str, typer.Argument(metavar="NAME", help="The member's name")]
HomeFolder = Annotated[Path, typer.Option(metavar="HOME", envvar="TAILORFED_HOME", help="The coordinator's folder")]
Json = Annotated[bool, typer.Option("--json", help="For scripts")]
# A simulation's settings.toml can be given as --config, and these are left out of it.
_NOT_TRAINING = NOT_FOR_TEAMS | {"source", "out", "methods", "model", "client_model"}
About = Annotated[str | None, typer.Option(help="What the team is for; members read it before they accept")]
Columns = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="The columns to learn from; by default those that most have")
]
Dictionary = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The columns' types, units, ranges and categories, in TOML")
]
NoSecureSum = Annotated[bool, typer.Option("--no-secure-sum", help="Let the coordinator see each member's messages")]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="As for run; by default mlp")]
Patience = Annotated[
    float | None, typer.Option(help="Seconds of silence after which a round need not wait; by default 60")
]
TASK_OPTIONS = (
    {*DataOptions.model_fields, *RunOptions.model_fields, *StreamOptions.model_fields} - NOT_FOR_TEAMS - {"changes"}
)


def actor() -> str:
    """Returns who runs this command, as the audit log names it."""
    try:
        return f"{getpass.getuser()} (command line)"
    except (KeyError, OSError):  # a container's user may have no name
        return "command line"


def open_team(home: Path, name: str) -> tuple[Home, Team]:
    from tailorfed.network.coordinator.records.home import Home
    from tailorfed.network.coordinator.records.teams import team_named

    opened = Home(home)
    return opened, team_named(opened, name)


def open_ended_team(home: Path, name: str) -> tuple[Home, Team]:
    """Opens a team for a command that may follow a training's end at once."""
    from tailorfed.network.coordinator.admin.watching import once_ended

    opened, team = open_team(home, name)
    return opened, once_ended(opened, team)


@app.command()
@with_options(DataOptions, RunOptions, StreamOptions, only=TASK_OPTIONS)
def create(
    name: Name,
    home: HomeFolder,
    about: About = None,
    columns: Columns = None,
    dictionary: Dictionary = None,
    no_secure_sum: NoSecureSum = False,
    method: Methods = None,
    set: Set = None,
    model: Model = None,
    client_model: ClientModel = None,
    patience: Patience = None,
    stream: Annotated[bool, typer.Option("--stream", help="Members follow growing files, along --time")] = False,
    config: Config = None,
    **options: Any,
) -> None:
    """Define a task. Members train `local` beside its methods, to see whether joining paid."""
    request, public = asked_for(
        name, about, columns, dictionary, no_secure_sum, method, set, model, client_model, patience, stream, config,
        options,
    )  # fmt: skip

    from tailorfed.network.coordinator.admin.new_team import create_team
    from tailorfed.network.coordinator.records.home import Home

    team = create_team(Home(home, create=True), request, actor(), custom_code=True, public=public)
    say(f"Created {team.name}, to train {', '.join(team.task.methods)}. Invite members with `tailorfed team invite`.")
    if team.task.hidden is None:
        say("The coordinator will see each member's messages. Members read that before they accept.")
    if team.task.data_options().target is None:
        say("Without --target, members can bring arrays or images. For tables, add one with `tailorfed team correct`.")


def asked_for(
    name: str,
    about: str | None,
    columns: list[str] | None,
    dictionary: Path | None,
    no_secure_sum: bool,
    method: list[str] | None,
    set: list[str] | None,
    model: str | None,
    client_model: list[str] | None,
    patience: float | None,
    stream: bool,
    config: Path | None,
    options: dict[str, Any],
) -> tuple[TeamRequest, Path | None]:
    """Returns a request in which only the fields that were given are set, and the path of its public rows."""
    from tailorfed.network.task import TeamRequest

    values, data, changes = merge_with_config(config, set, options)
    if no_secure_sum and values.get("secure_sum"):
        raise InputError("--secure-sum and --no-secure-sum say the opposite. Keep one.")
    if no_secure_sum:
        values["secure_sum"] = False
    elif not values.get("secure_sum"):  # a simulation's settings say false, which must not open a team
        values.pop("secure_sum", None)
    if not stream and (of_a_stream := list(given(options, StreamOptions))):
        raise InputError(f"{flag(of_a_stream[0])} is for a team that follows a stream. Add --stream, or leave it out.")
    models = model or values.pop("model", None)
    if not isinstance(models, str | None):
        raise InputError("A team's members are not dealt models in turn. Give one, and others with --client-model.")
    named = pairs("--client-model", client_model, "zurich=mlp:32")
    public = values.pop("public", None)
    fields = {
        "name": name,
        "about": about,
        "columns": [part for text in columns or () for part in text.split(",") if part.strip()],
        "dictionary": _dictionary_in(dictionary or data.get("dictionary")),
        "data": {key: value for key, value in data.items() if key not in NOT_FOR_TEAMS},
        "methods": _listed(method or values.pop("methods", [])),
        "set": changes,
        "model": models,
        "client_model": named or values.pop("client_model", {}),
        "training": {key: value for key, value in values.items() if key not in _NOT_TRAINING},
        "patience": patience,
        "stream": given(options, StreamOptions) if stream else None,
    }
    request = TeamRequest.model_validate({key: value for key, value in fields.items() if value not in (None, [])})
    return request, None if public is None else Path(public).expanduser()


def _dictionary_in(path: Path | str | None) -> dict[str, Any] | None:
    if path is None:
        return None
    from tailorfed.data.site_checks.dictionary import read_dictionary

    return read_dictionary(Path(path)).model_dump(mode="json", exclude_defaults=True)


def _listed(methods: Any) -> list[Any]:
    return methods if isinstance(methods, list) else [methods]


@app.command()
def invite(
    team: Name,
    name: MemberName,
    home: HomeFolder,
    hours: Annotated[float, typer.Option(help="How long the invitation lasts")] = 72,
    edge: Annotated[str | None, typer.Option(metavar="NAME", help="The edge that this member connects to")] = None,
    as_edge: Annotated[bool, typer.Option("--as-edge", help="Invite an edge, not a member")] = False,
) -> None:
    """Print an invitation that one member can use once. Send it privately."""
    from tailorfed.network.coordinator.records import members

    opened, found = open_team(home, team)
    print(members.invite(opened, found, name, actor(), hours=hours, edge=edge, role="edge" if as_edge else "member"))
    if members.member_named(opened, found, name).state != "invited":
        say(f"{name} is in {found.name} already. Whoever uses this invitation takes its place.")


@app.command()
def revoke(team: Name, name: MemberName, home: HomeFolder) -> None:
    """End a member's invitation and its credential. The others go on."""
    from tailorfed.network.coordinator.records import members
    from tailorfed.network.coordinator.records.trainings import uncollected

    opened, found = open_team(home, team)
    member = members.member_named(opened, found, name)
    lacks_models = member.name in uncollected(opened, found)
    members.dismiss(opened, member, "revoked", actor())
    say(f"{name} is out of {found.name}.")
    if lacks_models:
        say("It has not collected its models. With a new invitation and its old folder, it still can.")


@app.command()
def start(
    team: Name, home: HomeFolder, wait: Annotated[bool, typer.Option("--wait", help="Until it is over")] = False
) -> None:
    """Start with whoever has joined, or go on after a pause."""
    from tailorfed.network.coordinator.admin import controls
    from tailorfed.network.coordinator.admin.watching import status_lines, wait_for, wait_for_survey
    from tailorfed.network.coordinator.records import teams
    from tailorfed.network.coordinator.records.status import team_status

    opened, found = open_team(home, team)
    if not (wait and found.state in teams.OVER):
        controls.start(opened, found, actor())
    try:
        status = team_status(opened, teams.team_by_id(opened, found.id))
        if found.state == "waiting":
            status = wait_for_survey(opened, found.id)
            for note in status["notes"]:
                say(note)
        if wait:
            status = wait_for(opened, found.id, say)
    except KeyboardInterrupt:
        say(f"No longer waiting. {found.name} trains on.")
        raise typer.Exit(1) from None
    if status["state"] == "waiting" and not any(member["disagrees"] for member in status["members"]):
        raise InputError(status["error"])
    print("\n".join(status_lines(opened, status)))
    if status["error"]:
        raise typer.Exit(1)


@app.command()
def pause(team: Name, home: HomeFolder) -> None:
    """Open no new round until `team start`."""
    from tailorfed.network.coordinator.admin import controls

    controls.pause(*open_team(home, team), actor())
    say(f"{team} pauses once the open round has closed.")


@app.command()
def stop(team: Name, home: HomeFolder) -> None:
    """End training for good. Members get the best models so far."""
    from tailorfed.network.coordinator.admin import controls
    from tailorfed.network.coordinator.records import teams
    from tailorfed.network.coordinator.records.status import team_status
    from tailorfed.network.wording import describe_state, not_collected

    opened, found = open_team(home, team)
    controls.stop(opened, found, actor())
    status = team_status(opened, teams.team_by_id(opened, found.id))
    say(f"{describe_state(found.name, status['state'])}.")
    offline = [member["name"] for member in status["members"] if member["joined"] and not member["online"]]
    if offline and status["round"]:
        say(f"Some members are offline. {not_collected(offline)}")


@app.command()
def status(
    home: HomeFolder,
    team: Annotated[str | None, typer.Argument(metavar="TEAM", help="By default all")] = None,
    json: Json = False,
) -> None:
    """Show where a team stands, and who has joined."""
    from tailorfed.network.coordinator.admin.watching import status_lines
    from tailorfed.network.coordinator.records.home import Home
    from tailorfed.network.coordinator.records.status import team_status
    from tailorfed.network.coordinator.records.teams import all_teams, team_named

    opened = Home(home)
    teams = all_teams(opened) if team is None else [team_named(opened, team)]
    found = [team_status(opened, one) for one in teams]
    if json:
        print(json_format.dumps(found if team is None else found[0], indent=1))
    else:
        print("\n\n".join("\n".join(status_lines(opened, one)) for one in found) or "There is no team yet.")


@app.command()
def log(
    home: HomeFolder,
    team: Annotated[str | None, typer.Argument(metavar="TEAM", help="By default all")] = None,
    json: Json = False,
    seal: Annotated[
        str | None, typer.Option(metavar="HASH", help="A seal that you kept; the log must still have it")
    ] = None,
) -> None:
    """Print the audit log, oldest first, and check it for tampering."""
    from tailorfed.network.coordinator.records.audit import check_log
    from tailorfed.network.coordinator.records.home import Home
    from tailorfed.network.coordinator.records.teams import team_named
    from tailorfed.report.wording import visible

    opened = Home(home)
    entries = opened.audit_log(None if team is None else team_named(opened, team).id)[::-1]
    if json:
        print(json_format.dumps(entries, indent=1))
    else:
        for entry in entries:
            when = time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(entry["time"]))
            detail = f": {entry['detail']}" if entry["detail"] else ""
            print(visible(f"{when}  {entry['team'] or '-'}  {entry['actor']} {entry['action']}{detail}"))
    checked = check_log(opened, seal)
    if checked.fault:
        say(f"The audit log has been tampered with. {checked.fault}")
        raise typer.Exit(1)
    if checked.entries and not json:
        say(f"The log's chain is whole. Keep its seal elsewhere, to give as --seal later: {checked.seal}")
