"""`tailorfed explain`."""

from __future__ import annotations

import io
import json as json_format
import sys
from pathlib import Path
from typing import Annotated

import typer

from tailorfed.cli.training import Folder
from tailorfed.cli.using import Method, Model


def explain(
    folder: Folder,
    client: Annotated[str | None, typer.Option(help="Explain this client's model; by default all together")] = None,
    method: Method = None,
    json: Annotated[bool, typer.Option("--json", help="For scripts")] = False,
    data: Annotated[Path | None, typer.Option(help="The run's data, if it is needed and has moved")] = None,
    show_small_clients: Annotated[
        bool, typer.Option("--show-small-clients", help="Also give figures that describe fewer than 5 people")
    ] = False,
    model: Model = None,
) -> None:
    """Show which columns a model goes by, how it differs from the shared one, and a linear model's ratios."""
    from tailorfed.experiment.opening import open_run

    result = open_run(folder, model=model or None)
    explanation = result.explain(client, method, data=data, show_small_clients=show_small_clients)
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")
    print(json_format.dumps(explanation.findings, indent=1) if json else explanation)
