"""What a member reads before it accepts."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Sequence
from pathlib import Path

from tailorfed.data.phrases import shown
from tailorfed.network.member.consent.disclosure import Disclosure, disclosure_of
from tailorfed.network.member.setup import Setup
from tailorfed.network.membership import Membership
from tailorfed.report.wording import counted, visible
from tailorfed.store.files import write_atomically

_WIDEST = 100
_MOST_COLUMNS = 15  # on the screen; the file has all
_LONGEST_COLUMN = 180


def disclose(draft: Membership, setup: Setup, folder: Path, changes: Sequence[str] = ()) -> list[str]:
    """Writes disclosure.json into the member's folder, and returns the lines of the screen.

    `changes` are those since the last task that the member accepted.
    """
    disclosure = disclosure_of(draft, setup)
    path = folder / "disclosure.json"
    write_atomically(path, disclosure.model_dump_json(indent=1))
    about_the_file = [*setup.site.notes, *(f"Warning: {warning}" for warning in setup.site.warnings)]
    readable = _items(disclosure.coordinator_reads)
    in_totals = _items(disclosure.coordinator_reads_only_in_totals)
    (in_totals if disclosure.hides_summaries else readable).extend(_columns(disclosure))
    sections = {
        "The task": _indented([*setup.task.about.splitlines(), *disclosure.task]),
        "Changed since you last accepted": _items(list(changes)),
        "Your file": _indented(about_the_file),
        "The coordinator can read": readable,
        f"The coordinator gets only as a total over {disclosure.hidden_among} or more members": in_totals,
        "Other members get": _items(disclosure.members_get),
        "Further protection": _items(disclosure.protections),
        "Traffic": _indented([disclosure.traffic]),
    }
    lines = [f"The team {shown(disclosure.team)} invites you as {shown(disclosure.member)}, at {disclosure.address}."]
    if disclosure.warnings:
        lines += ["", *disclosure.warnings]
    for title, content in sections.items():
        if content:
            lines += ["", title, *content]
    lines += ["", f"To show this to someone else, give them {path}."]
    return [part for line in lines for part in _wrapped(line)]


def _columns(disclosure: Disclosure) -> list[str]:
    columns = list(disclosure.columns.items())
    lines = [
        textwrap.shorten(f"{shown(name)}: {words}", _LONGEST_COLUMN, placeholder=" ...") for name, words in columns
    ]
    if len(lines) > _MOST_COLUMNS:
        lines[_MOST_COLUMNS - 1 :] = [f"{counted(len(lines) - _MOST_COLUMNS + 1, 'more column')} in disclosure.json"]
    return _indented(lines, 6)


def _items(lines: list[str]) -> list[str]:
    return _indented([f"- {line}" for line in lines])


def _indented(lines: list[str], by: int = 2) -> list[str]:
    return [" " * by + line for line in lines]


def _wrapped(line: str) -> list[str]:
    """Returns the line wrapped to the terminal's width. Paths and addresses stay whole."""
    width = min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST)
    indent = len(line) - len(line.lstrip(" "))
    hanging = " " * (indent + 2) if indent else ""
    parts = textwrap.wrap(
        visible(line), width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False
    )
    return parts or [""]
