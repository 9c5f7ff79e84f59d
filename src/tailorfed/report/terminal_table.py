"""A table that fits the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from tailorfed.report.wording import visible

GAP = "  "
NAME_WIDTHS = (12, 40)

Cell = str | Text


def print_table(console: Console, title: str, rows: list[dict[str, Cell]], spare: Sequence[str]) -> None:
    """Prints names and then figures. To fit, it shortens names and then drops `spare` columns, but cuts no figure."""
    cells = [{key: Text(cell) if isinstance(cell, str) else cell for key, cell in row.items()} for row in rows]
    widths = {key: max(*map(cell_len, key.split("\n")), *(row[key].cell_len for row in cells)) for key in rows[0]}
    names = next(iter(widths))
    name_width = widths.pop(names)

    def room() -> int:
        return console.width - sum(width + len(GAP) for width in widths.values())

    for key in spare:
        if room() < min(name_width, NAME_WIDTHS[0]):
            widths.pop(key, None)
    name_width = min(name_width, max(room(), NAME_WIDTHS[0]), NAME_WIDTHS[1])

    def line(row: dict[str, Text], style: str = "") -> Text:
        name = Text(_fitted(row[names].plain, name_width), row[names].style)
        figures = [Text(" " * (width - row[key].cell_len)) + row[key] for key, width in widths.items()]
        return Text(GAP, style).join([name, *figures])

    console.print()
    console.print(Text(visible(title), "bold"))
    if any("\n" in key for key in widths):
        console.print(line({key: Text(key.rpartition("\n")[0]) for key in rows[0]}, "dim"), soft_wrap=True)
    console.print(line({key: Text(key.rpartition("\n")[2]) for key in rows[0]}, "dim"), soft_wrap=True)
    for row in cells:
        console.print(line(row), soft_wrap=True)


def _fitted(name: str, width: int) -> str:
    """Cuts a long name in the middle, because names often differ only at their ends."""
    if cell_len(name) > width:
        tail = set_cell_size(name[::-1], (width - 2) // 2)[::-1]
        name = set_cell_size(name, width - 2 - cell_len(tail)) + ".." + tail
    return set_cell_size(name, width)
