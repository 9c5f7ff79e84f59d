"""MkDocs hooks: they fill in the generated parts of pages, and refuse a page that loads from another host."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import commands_page
import methods_page
import python_page
from mkdocs.exceptions import PluginError

MARK = re.compile(r"^<!-- generated: ([\w-]+) -->$", re.MULTILINE)
OTHER_HOST = re.compile(r'<(?:img|script|link|iframe)\b[^>]*\b(?:src|href)="(?:https?:)?//[^"]*')


def changelog() -> str:
    text = (Path(__file__).parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")
    return text.replace("](docs/", "](")


GENERATORS: dict[str, Callable[[], str]] = {
    "capabilities": python_page.optional_capabilities,
    "changelog": changelog,
    "combinations": methods_page.combinations,
    "commands": commands_page.commands,
    "methods": methods_page.methods,
    "python": python_page.api,
    "refusals": methods_page.refusals,
}


def on_page_markdown(markdown: str, **_: Any) -> str:
    return MARK.sub(lambda mark: GENERATORS[mark[1]](), markdown)


def on_post_page(html: str, page: Any, **_: Any) -> None:
    if found := OTHER_HOST.search(html):
        raise PluginError(f"{page.file.src_uri} loads from another host: {found[0]}")
