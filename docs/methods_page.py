"""Writes the generated part of methods.md from the code. Run it with `make docs`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from tailorfed.experiment.planning.combinations import catalogue, in_words

PAGE = Path(__file__).with_name("methods.md")
MARK = "<!-- All below is generated from the code by `make docs`. -->\n"


def page(entries: list[dict[str, Any]]) -> str:
    by_hand = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    rows = [{"Method": f"[`{entry['name']}`](#{entry['name']})", **in_words(entry)} for entry in entries]
    parts = ["## Table of combinations", _table(rows), "## Catalogue", *map(_section, entries)]
    return by_hand + MARK + "\n" + "\n\n".join(parts) + "\n"


def _section(entry: dict[str, Any]) -> str:
    settings = [
        {
            "Setting": f"`{name}`",
            "Default": "" if own["default"] is None else f"`{own['default']}`",
            "Meaning": own["help"] + (f" ({', '.join(own['choices'])})" if own["choices"] else ""),
        }
        for name, own in entry["settings"].items()
        if name != "lr"
    ]
    paragraphs = map(_paragraph, entry["description"].split("\n\n"))
    return "\n\n".join([f"### {entry['name']}", *paragraphs, *([_table(settings)] if settings else [])])


def _paragraph(text: str) -> str:
    """Indented lines are formulas, and keep their layout."""
    if re.search(r"^ {4}", text, re.MULTILINE):
        return f"```text\n{text}\n```"
    return _escaped(text)


def _escaped(text: str) -> str:
    """Outside of code, so that a formula's signs are not taken for markup."""
    parts = text.split("`")
    return "`".join(
        part if at % 2 else re.sub(r"[*<]|(?<!\w)_|_(?!\w)", r"\\\g<0>", part) for at, part in enumerate(parts)
    )


def _table(rows: list[dict[str, str]]) -> str:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(_escaped(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(page(catalogue()), encoding="utf-8")
