"""Keeps users' text from being run by a spreadsheet."""

from __future__ import annotations

import re

_FORMULA = re.compile(r"\s*(?:[=@].|[+-].*[(|!])", re.DOTALL)


def is_formula(text: str) -> bool:
    """Returns whether a spreadsheet would run the text. It would not run labels such as -1, + or -ve."""
    return bool(_FORMULA.match(text))
