"""The list of code that the user has named on this machine. A run folder can run only what is on it.

The list lies outside every run folder, so that editing or copying a folder cannot add to it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_reading_a_folder = ContextVar("reading a run folder", default=False)
_unsaved: set[str] = set()  # where the list cannot be written, an entry lasts as long as the process


def list_path() -> Path:
    """Returns the path of the list, a text file with one entry on each line."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser())
    return state / "tailorfed" / "trusted.txt"


def is_trusted(entry: str) -> bool:
    try:
        return entry in _unsaved or _line(entry) in list_path().read_bytes().splitlines()
    except (OSError, RuntimeError):  # the latter without a home folder
        return False


def trust(entry: str) -> bool:
    """Adds the entry. Returns whether it is saved, so that later commands find it too."""
    if not is_trusted(entry):
        try:
            list_path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with list_path().open("ab") as file:
                file.write(_line(entry) + b"\n")
        except (OSError, RuntimeError):
            _unsaved.add(entry)
    return entry not in _unsaved


def _line(entry: str) -> bytes:
    """Returns the entry escaped, so that a file's name with a line break in it cannot add a second entry."""
    return entry.encode("unicode_escape")


@contextmanager
def only_trusted_code() -> Iterator[None]:
    """Within this context names come from a run folder, not from the user, so only trusted ones are imported."""
    token = _reading_a_folder.set(True)
    try:
        yield
    finally:
        _reading_a_folder.reset(token)


def is_reading_a_folder() -> bool:
    return _reading_a_folder.get()
