"""The tables of methods and of refused combinations, made from the methods' declarations and docstrings."""

from __future__ import annotations

import functools
import re
from typing import Any

from markup import escape, table

from tailorfed.core.planning.refusals import conflict_table
from tailorfed.experiment.combinations import catalogue, in_words
from tailorfed.methods.catalogue import built_in

_NEEDS = ("Tasks", "Mixed models", "Public rows", "The server sees", "Raw rows leave")

# The catalogue takes seconds to compute, and is needed twice.
_entries = functools.cache(catalogue)


def combinations() -> str:
    """Returns what the methods need, and then what they run with. One table would be too wide for a page."""
    needs = []
    runs_with = []
    for entry in _entries():
        link = {"Method": f"[`{entry['name']}`](#{entry['name']})"}
        cells = in_words(entry)
        needs.append(link | {title: cells.pop(title) for title in _NEEDS})
        runs_with.append(link | cells)
    return "\n\n".join(["### What each needs", table(needs), "### What each runs with", table(runs_with)])


def methods() -> str:
    return "\n\n".join(_section(entry) for entry in _entries())


def refusals() -> str:
    rows = conflict_table()
    return table([row | {"Because": row["Because"][0].upper() + row["Because"][1:] + "."} for row in rows])


def _section(entry: dict[str, Any]) -> str:
    parts = [f"### {entry['name']}"]
    parts += [_paragraph(text) for text in entry["description"].split("\n\n")]
    parts.append(f"In Python, this is `tailorfed.methods.{built_in()[entry['name']].__name__}`.")
    settings = [_setting(name, setting) for name, setting in entry["settings"].items() if name != "lr"]
    if settings:
        parts.append(table(settings))
    return "\n\n".join(parts)


def _setting(name: str, setting: dict[str, Any]) -> dict[str, str]:
    meaning = setting["help"]
    if setting["choices"]:
        meaning += f" ({', '.join(setting['choices'])})"
    default = "" if setting["default"] is None else f"`{setting['default']}`"
    return {"Setting": f"`{name}`", "Default": default, "Meaning": meaning}


def _paragraph(text: str) -> str:
    """Indented lines are formulas, and keep their layout."""
    if re.search(r"^ {4}", text, re.MULTILINE):
        return f"```text\n{text}\n```"
    return escape(text)
