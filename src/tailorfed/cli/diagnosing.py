"""The command that looks at data before any training."""

from __future__ import annotations

import json as json_format
from pathlib import Path
from typing import Annotated, Any

import typer

from tailorfed.cli.options import given, with_options
from tailorfed.data.options import NONE, DataOptions


@with_options(DataOptions, only=DataOptions.model_fields.keys() - {"time"})
def diagnose(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A table, a folder, an .npz or a named set")],
    time: Annotated[str | None, typer.Option(metavar="COL", help="Also look for change along this column")] = None,
    json: Annotated[bool, typer.Option("--json", help="For scripts")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page with pictures")] = None,
    show_small_clients: Annotated[
        bool, typer.Option("--show-small-clients", help="Also give the figures of clients with fewer than 5 people")
    ] = False,
    **options: Any,
) -> None:
    """Say how the clients' data differ, how it changes over time, and which methods suit."""
    from tailorfed.data.loading import load
    from tailorfed.data.streams.rows import load_over_time
    from tailorfed.diagnosis import diagnosing
    from tailorfed.experiment.output.display import Display

    page = out and diagnosing.page_path(out)
    reading = given(options | {"time": time or NONE}, DataOptions)
    loaded = load(data, **reading) if reading["time"] == NONE else load_over_time(data, reading)
    found = diagnosing.diagnose(loaded, show_small_clients=show_small_clients)
    display = Display(quiet=False)
    display.say(found.findings["notes"])
    display.warn(found.findings["warnings"])
    print(json_format.dumps(found.findings, allow_nan=False) if json else found)
    if page:
        display.say([f"Page: {found.write_page(page)}"])
    elif not json:
        display.say(["", "--out diagnosis.html writes a page with pictures."])
