"""The errors that users are meant to read."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input or settings. The message names the cause and the mend; the command line exits with 2."""


class MissingColumnError(InputError):
    """A file lacks the `column` that an `option` names."""

    def __init__(self, message: str, column: str = "", option: str = "") -> None:
        super().__init__(message)
        self.column = column
        self.option = option


def did_you_mean(name: str, known: Iterable[str], *, most: int = 12) -> str:
    """A sentence that offers the closest of `known`, or lists them when none is close."""
    names = list(known)
    by_folded = {candidate.strip().casefold(): candidate for candidate in names}
    folded = name.strip().casefold()
    close = difflib.get_close_matches(folded, by_folded, n=1) or [key for key in by_folded if folded and folded in key]
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    if not names:
        return "There are none to choose from."
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return f"Choose from {', '.join(map(repr, names[:most]))}{more}."
