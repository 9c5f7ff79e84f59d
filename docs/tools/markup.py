"""Turns plain text from the code into Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence


def escape(text: str) -> str:
    """Escapes signs outside of code spans, so that a formula is not taken for markup."""
    parts = text.split("`")
    for index in range(0, len(parts), 2):
        part = parts[index].replace("<", "&lt;")
        parts[index] = re.sub(r"[*|]|(?<!\w)_|_(?!\w)", r"\\\g<0>", part)
    return "`".join(parts)


def table(rows: Sequence[Mapping[str, str]]) -> str:
    """Returns a table whose header is the keys of the rows."""
    lines = [_row(rows[0].keys()), _row("---" for _ in rows[0])]
    lines += [_row(row.values()) for row in rows]
    return "\n".join(lines)


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(escape(cell) for cell in cells) + " |"
