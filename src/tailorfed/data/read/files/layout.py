"""Finding the table in a grid: its header, and the titles, units, totals and blank rows around it."""

from __future__ import annotations

import math
import re
from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from tailorfed.data.read.files.raw import Grid, Origin, RawTable, Request, check_names_differ
from tailorfed.data.read.parsing.cells import MISSING_NUMBERS
from tailorfed.data.read.parsing.spelling import counted, fold, name_key, shown
from tailorfed.data.read.tables.table import Remarks
from tailorfed.errors import InputError

Row = tuple[str, ...]

_HEAD_ROWS = 60
_NUMBER_LIKE = re.compile(r"[-+(\u2212$€£]*[.,]?\d[\d.,\s]*(?:[eE][-+]?\d+)?[-)%]?")
_STARTS_AS_VALUE = re.compile(r"(?!1 ?/ ?[^\W\d]|10\^)['\"]?[-+(\u2212$€£]*[.,]?\d")  # but 1/min and 10^9/L are units
_TOTAL = re.compile(r"(?:(?:grand |sub)?totals?|totale|sum|summe|gesamt|average|mean|итого|合计|合計):?")


class CellGrid(Protocol):
    """What is needed of a `Grid`. An export's script, which has no Arrow, has one of its own."""

    @property
    def origin(self) -> Origin: ...
    @property
    def columns(self) -> Sized: ...
    @property
    def lines(self) -> np.ndarray: ...
    @property
    def widths(self) -> np.ndarray | None: ...
    @property
    def start(self) -> int: ...
    @property
    def is_cut(self) -> bool: ...
    def rows(self, places: np.ndarray) -> list[Row]: ...
    def texts(self, column: int, places: np.ndarray) -> list[str]: ...
    def equals(self, column: int, text: str) -> np.ndarray: ...
    def starts_with(self, column: int, text: str) -> np.ndarray: ...


@dataclass(frozen=True)
class Layout:
    """Where the table is in a grid."""

    names: list[str]
    places: list[int]  # of the named columns
    rows: np.ndarray
    units: Row = ()


def find_table(grid: Grid, request: Request, remarks: Remarks) -> RawTable:
    return as_raw_table(grid, find_layout(grid, request, remarks))


def as_raw_table(grid: Grid, layout: Layout) -> RawTable:
    taken = pa.array(layout.rows)
    columns = [grid.columns[place].take(taken) for place in layout.places]
    return RawTable.of(replace(grid.origin, units=layout.units), layout.names, columns, grid.lines[layout.rows])


def find_layout(grid: CellGrid, request: Request, remarks: Remarks) -> Layout:
    name = grid.origin.name
    filled, reach = np.zeros((2, len(grid.lines)), dtype=np.int64)
    for place in range(len(grid.columns)):
        has_text = ~grid.equals(place, "")
        filled += has_text
        reach[has_text] = place + 1
    rows = np.flatnonzero(filled)
    if not len(rows):
        raise InputError(f"{name} has no rows. Export it again.")
    head = grid.rows(rows[:_HEAD_ROWS])

    at = _header_place(head, request)
    header = None
    if at is None:
        names = _given_names(grid, rows, reach, request, remarks)
    else:
        names = list(head[at])
        if at:
            _say_skipped(grid, rows[:at], "above the header", remarks)
        header = int(rows[at])
        rows = rows[at + 1 :]
        head = head[at + 1 :]
        if _lacks_row_name(grid, header, rows, reach):
            names = ["rownames", *names[:-1]]
        if not all(_NUMBER_LIKE.fullmatch(text) for text in names if text):  # 0,1,2 may well be a row too
            rows = _without_repeated_header(grid, header, rows, remarks)
    units: Row = ()
    if len(head) > 1 and _is_units_row(head[0], head[1:]):
        _say_skipped(grid, rows[:1], "of units or column names", remarks)
        rows = rows[1:]
        units = head[0]
    width = max(place for place, text in enumerate(names, 1) if text)
    rows = _without_comments(grid, rows, width, remarks)
    rows = rows if grid.is_cut else _without_footer(grid, rows, filled, width, remarks)
    _check_widths(grid, rows, reach, width, header)
    rows = rows[grid.lines[rows] >= grid.start]

    names = [" ".join(text.split()) for text in names[: len(grid.columns)]]
    places = [place for place, text in enumerate(names) if text or not grid.equals(place, "")[rows].all()]
    names = [names[place] or _name_for_blank(place, names) for place in places]
    check_names_differ(name, names)
    return Layout(names, places, rows, units)


def _name_for_blank(place: int, taken: list[str]) -> str:
    """As pandas names it, also in a file that was saved from pandas with such a name before."""
    choices = (f"Unnamed: {place}{f'.{copy}' * (copy > 0)}" for copy in range(len(taken) + 1))
    return next(name for name in choices if name not in taken)


def _header_place(head: list[Row], request: Request) -> int | None:
    """None for a file without a header."""
    if request.layouts:
        keys = set(map(name_key, request.layouts[0]))
        for place, row in enumerate(head[:10]):
            cells = [name_key(cell) for cell in row if cell]
            known = [cell for cell in cells if cell in keys and not _NUMBER_LIKE.fullmatch(cell)]
            if len(known) == len(cells) >= min(2, len(keys) - 1) or (
                request.predicting and len(known) > len(cells) / 2
            ):
                return place
        return None
    filled = [sum(map(bool, row)) for row in head]
    usual = float(np.median(filled[len(filled) // 2 :]))
    wide = [place for place, count in enumerate(filled) if count > usual / 2 and count >= min(2, usual)]
    first = next((place for place in wide if filled[place] >= usual - 1), wide[0])
    candidates = [
        place for place in wide if place <= first or not any(_NUMBER_LIKE.fullmatch(cell) for cell in head[place])
    ]

    def merit(place: int) -> tuple[int, bool, bool, int]:
        matches = request.matches(head[place])
        # A heading merged over several columns repeats itself, and their own names are in the row below.
        is_distinct = matches > 0 and len(set(filter(None, head[place]))) == filled[place]
        return matches, is_distinct, place == first, -place

    return max(candidates, key=merit)


def _given_names(grid: CellGrid, rows: np.ndarray, reach: np.ndarray, request: Request, remarks: Remarks) -> list[str]:
    used = int(np.median(reach[rows]))
    cells = len(grid.columns) if grid.widths is None else int(np.median(grid.widths[rows]))
    layout = next((layout for layout in request.layouts if used <= len(layout) <= cells), None)
    full = request.layouts[0]
    if layout is None and request.predicting:
        raise InputError(
            f"{grid.origin.name} has {counted(cells, 'column')} and no header, but the run's files had {len(full)}: "
            f"{shown(','.join(full), most=300)}. Give those, with or without the target, or add a header."
        )
    if layout is None:
        raise InputError(
            f"{grid.origin.name} has {counted(cells, 'column')}, but {counted(len(full), 'name')} for them. "
            "Give one name for each column (--names, or @attribute in ARFF)."
        )
    if layout is not full:
        remarks.notes.append(
            f"{grid.origin.name} has no header, so its columns were taken to be {shown(','.join(layout), most=300)}."
        )
    return list(layout)


def _lacks_row_name(grid: CellGrid, header: int, rows: np.ndarray, reach: np.ndarray) -> bool:
    """R's write.table names every column but the first."""
    if grid.widths is None or len(rows) < 2 or not (grid.widths[rows] == grid.widths[header] + 1).all():
        return False
    unique = len(set(grid.texts(0, rows))) == len(rows)
    first_is_counter = grid.texts(0, rows[:1]) == ["1"]
    return unique and (reach[rows] > grid.widths[header]).any() and (first_is_counter or grid.origin.delimiter != ",")


def _without_repeated_header(grid: CellGrid, header: int, rows: np.ndarray, remarks: Remarks) -> np.ndarray:
    repeats = rows if len(grid.columns) > 1 else rows[:0]
    for place, text in enumerate(grid.rows(np.array([header]))[0]):
        if not len(repeats):
            return rows
        repeats = repeats[grid.equals(place, text)[repeats]]
    if len(repeats):
        _say_skipped(grid, repeats, "with the header again", remarks)
    return np.setdiff1d(rows, repeats, assume_unique=True)


def _is_units_row(row: Row, below: list[Row]) -> bool:
    if all(re.fullmatch(r"[-:=_]*", cell) for cell in row):
        return True
    over_values = []
    over_nothing = []
    for cell, *column in zip(row, *below, strict=True):
        if _STARTS_AS_VALUE.match(cell) or (cell and cell in column):
            return False  # a row of data
        if fold(cell) in MISSING_NUMBERS:
            continue
        present = [text for text in column if fold(text) not in MISSING_NUMBERS]
        if not present:
            over_nothing.append(cell)
        elif sum(bool(_STARTS_AS_VALUE.match(text)) for text in present) > len(present) / 2:
            over_values.append(cell)
    is_otherwise_empty = sum(fold(cell) not in MISSING_NUMBERS for cell in row) == len(over_values) > 0
    if (is_otherwise_empty and len(row) > 2) or any(word[0] in "([" for word in over_values):
        return True
    return bool(over_values) and len(over_values) + len(over_nothing) > 1


def _without_comments(grid: CellGrid, rows: np.ndarray, width: int, remarks: Remarks) -> np.ndarray:
    """A line that starts with # is a row only if it has a row's cells."""
    if grid.widths is None:
        return rows
    marked = grid.starts_with(0, "#")
    comments = marked[rows] & (grid.widths[rows] < width)
    if comments.any():
        _say_skipped(grid, rows[comments], "of comments", remarks)
    return rows[~comments]


def _without_footer(grid: CellGrid, rows: np.ndarray, filled: np.ndarray, width: int, remarks: Remarks) -> np.ndarray:
    end = len(rows)
    while end > max(1, len(rows) - 10):
        last = rows[end - 1]
        is_remark = width > 2 and filled[last] == 1 and grid.widths is not None and grid.widths[last] == 1
        (row,) = grid.rows(rows[end - 1 : end])
        if not (is_remark or row[0] == "```" or _is_total_row(grid, row, rows[: end - 1], filled[last] < width)):
            break
        end -= 1
    if end < len(rows):
        _say_skipped(grid, rows[end:], "of totals or remarks below the table", remarks)
    return rows[:end]


def _is_total_row(grid: CellGrid, row: Row, above: np.ndarray, has_gaps: bool) -> bool:
    place = next((place for place, cell in enumerate(row) if cell and not _NUMBER_LIKE.fullmatch(cell)), None)
    if place is None or not _TOTAL.fullmatch(fold(row[place])):
        return False
    if grid.equals(place, row[place])[above].any():
        return False  # an ordinary value of its column
    if has_gaps or grid.start:  # a piece has too few of the rows to check a sum
        return True
    return any(_is_sum(cell, grid.texts(place, above)) for place, cell in enumerate(row))


def _is_sum(cell: str, column: list[str]) -> bool:
    try:
        total, *parts = (float(text.replace(",", ".")) for text in [cell, *column] if text)
    except ValueError:
        return False
    return total != 0 and len(parts) > 1 and math.isclose(total, sum(parts), rel_tol=1e-4)


def _check_widths(grid: CellGrid, rows: np.ndarray, reach: np.ndarray, named: int, header: int | None) -> None:
    if grid.widths is None:
        return
    allowed = named if header is None else max(named, grid.widths[header])
    wrong = rows[(grid.widths[rows] < named) | (reach[rows] > allowed)]
    if len(wrong):
        cells = int(grid.widths[wrong[0]])
        mend = (
            "Complete the line or delete it."
            if cells < named
            else f"Put quotes around a value that contains {grid.origin.delimiter!r}, or give the right --delimiter."
        )
        raise InputError(
            f"{grid.origin.name}, line {grid.lines[wrong[0]]}, has {counted(cells, 'cell')}, "
            f"but the table has {counted(named, 'column')}. {mend}"
        )


def _say_skipped(grid: CellGrid, rows: np.ndarray, why: str, remarks: Remarks) -> None:
    name = grid.origin.name
    word = grid.origin.row_word
    lines = grid.lines[rows]
    if len(lines := lines[lines >= grid.start]):
        remarks.tally(
            (name, why),
            len(lines),
            lambda count: f"Skipped {counted(count, word)} {why} in {name} ({'from ' * (count > 1)}{word} {lines[0]}).",
        )
