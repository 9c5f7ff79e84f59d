"""The tables of methods and of refused combinations, made from the methods' declarations and docstrings."""

from __future__ import annotations

import functools
import re
from typing import Any

from markup import escape, table

from tailorfed.experiment.planning.combinations import catalogue, in_words
from tailorfed.methods.catalogue import built_in

# Both tables need the catalogue, which takes seconds to compute.
_entries = functools.cache(catalogue)


def combinations() -> str:
    return table([{"Method": f"[`{entry['name']}`](#{entry['name']})", **in_words(entry)} for entry in _entries()])


def methods() -> str:
    return "\n\n".join(_section(entry) for entry in _entries())


def refusals() -> str:
    return ""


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
