"""The list of commands."""

from __future__ import annotations

from typing import Annotated

import typer

from tailorfed.cli import backups, diagnosing, explaining, sites, streaming, teams, training, trainings, users, using

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    training.demo,
    diagnosing.diagnose,
    training.run,
    streaming.stream,
    training.resume,
    using.predict,
    using.evaluate,
    explaining.explain,
    using.adapt,
    using.export,
    using.report,
    using.trust,
    using.methods,
    sites.serve,
    sites.join,
    trainings.trainings,
    sites.leave,
    sites.edge,
    backups.backup,
    backups.restore,
):
    app.command()(_command)
app.add_typer(teams.app, name="team")
app.add_typer(users.app, name="user")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("tailorfed"))
        raise typer.Exit


@app.callback()
def _tailorfed(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version")] = False,
) -> None:
    """Personalized federated learning: a model for every client, and the evidence that it helps."""
