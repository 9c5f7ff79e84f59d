"""Short documents of headings, paragraphs and tables, for a terminal, a notebook or a Markdown file.

Whatever the blocks hold stays text in each of them.
"""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from tailorfed.report.wording import visible

_WIDTH = 100
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-](?![0-9]|$)|(?<=:)/|(?<=www)\.|@")


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1  # so many columns hold words, and the rest figures


Block = str | Heading | Table


def as_text(blocks: Iterable[Block]) -> str:
    def text(block: Block) -> str:
        if isinstance(block, str):
            return textwrap.fill(visible(block), _WIDTH, break_on_hyphens=False)
        if isinstance(block, Heading):
            return f"{visible(block.text)}\n{'-' * min(cell_len(block.text), _WIDTH)}"
        rows = [list(map(visible, row)) for row in (block.header, *block.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

        def padded(at: int, cell: str) -> str:
            gap = " " * (widths[at] - cell_len(cell))
            return cell + gap if at < block.names else gap + cell

        return "\n".join("  ".join(padded(at, cell) for at, cell in enumerate(row)).rstrip() for row in rows)

    return "\n\n".join(map(text, blocks))


def as_html(blocks: Iterable[Block]) -> str:
    def element(tag: str, text: str, align: str = "left") -> str:
        spacing = "; padding: 0.2em 0.6em" if tag in ("th", "td") else ""
        wrapping = "; white-space: nowrap" if align == "right" else ""
        return f'<{tag} style="text-align: {align}{spacing}{wrapping}">{html.escape(visible(text))}</{tag}>'

    def markup(block: Block) -> str:
        if isinstance(block, str):
            return element("p", block)
        if isinstance(block, Heading):
            return element("h4", block.text)

        def row(tag: str, cells: Sequence[str]) -> str:
            aligned = (element(tag, cell, "left" if at < block.names else "right") for at, cell in enumerate(cells))
            return f"<tr>{''.join(aligned)}</tr>"

        body = "".join(row("td", cells) for cells in block.rows)
        return f"<table><thead>{row('th', block.header)}</thead><tbody>{body}</tbody></table>"

    # Notebooks would read what stands between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width: 52em">{"".join(map(markup, blocks))}</div>'


def as_markdown(title: str, blocks: Iterable[Block]) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", visible(text))

    def markup(block: Block) -> str:
        if isinstance(block, str):
            return escaped(block)
        if isinstance(block, Heading):
            return f"## {escaped(block.text)}"
        rule = ["---" if at < block.names else "---:" for at in range(len(block.header))]
        rows = [map(escaped, block.header), rule, *(map(escaped, row) for row in block.rows)]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    return "\n\n".join([f"# {escaped(title)}", *map(markup, blocks)]) + "\n"
