"""Finds the table in a grid: its header, and the titles, units, totals and blank rows around it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailorfed.data.names.spelling import fold, name_key
from tailorfed.data.phrases import counted, shown
from tailorfed.data.read.files.cells import MISSING_NUMBERS
from tailorfed.data.read.files.raw import Grid, RawTable, Request
from tailorfed.data.read.remarks import Remarks
from tailorfed.errors import InputError

Row = tuple[str, ...]

_HEAD_ROWS = 60
_NUMBER_LIKE = re.compile(r"[-+(\u2212$€£]*[.,]?\d[\d.,\s]*(?:[eE][-+]?\d+)?[-)%]?")
_STARTS_AS_VALUE = re.compile(r"(?!1 ?/ ?[^\W\d]|10\^)['\"]?[-+(\u2212$€£]*[.,]?\d")  # but 1/min and 10^9/L are units
_TOTAL = re.compile(r"(?:(?:grand |sub)?totals?|totale|sum|summe|gesamt|average|mean|итого|合计|合計):?")


def find_table(grids: Iterable[Grid], request: Request, remarks: Remarks) -> Iterator[RawTable]:
    """Yields the table's rows in each grid of a file."""
    return map(TableFinder(request, remarks).rows_in, grids)


class TableFinder:
    """Finds the header in a file's first grid, and the rows of data in each grid.

    Attributes:
        columns: The names of the table's columns in the latest grid, by their index in it.
    """

    def __init__(self, request: Request, remarks: Remarks) -> None:
        self._request = request
        self._remarks = remarks
        self._names: list[str] = []
        self._header: Row = ()  # The header's cells, unless they could also be a row of data.
        self._header_width = 0
        self._units: Row = ()
        self.columns: dict[int, str] = {}

    def rows_in(self, grid: Grid) -> RawTable:
        """Returns the rows of data in the file's next grid."""
        remarks = self._remarks
        is_first = not self._names
        grid = grid.padded(max(len(self._names), len(self._header)))
        filled = np.zeros(len(grid.lines), dtype=np.int64)  # How many cells of each row have text.
        reach = np.zeros(len(grid.lines), dtype=np.int64)  # How far to the right its text goes.
        for place in range(len(grid.columns)):
            has_text = ~grid.equals(place, "")
            filled += has_text
            reach[has_text] = place + 1
        rows = np.flatnonzero(filled)
        if is_first:
            rows = self._read_header(grid, rows, reach)
        width = max(place for place, text in enumerate(self._names, 1) if text)
        rows = _without_repeated_header(grid, self._header, rows, remarks)
        rows = _without_comments(grid, rows, width, remarks)
        if grid.is_last:
            rows = _without_footer(grid, rows, filled, width, remarks, has_all_rows=is_first)
        _check_widths(grid, rows, reach, width, max(width, self._header_width))

        self.columns = {}
        for place, name in enumerate(self._names):
            if name or not grid.equals(place, "")[rows].all():
                self.columns[place] = name or _name_for_blank(place, self._names)
        columns = [_take(grid.columns[place], rows) for place in self.columns]
        origin = replace(grid.origin, units=self._units)
        return RawTable.of(origin, list(self.columns.values()), columns, grid.lines[rows])

    def _read_header(self, grid: Grid, rows: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """Remembers the names and units of the columns, and returns the rows below them."""
        if not len(rows):
            raise InputError(f"{grid.origin.name} has no rows. Export it again.")
        head = grid.rows(rows[:_HEAD_ROWS])
        at = _header_place(head, self._request)
        if at is None:
            names = _given_names(grid, rows, reach, self._request, self._remarks)
        else:
            names = list(head[at])
            _note_skipped(grid, rows[:at], "above the header", self._remarks)
            if not all(_NUMBER_LIKE.fullmatch(text) for text in names if text):  # 0,1,2 may well be a row too.
                self._header = head[at]
            if grid.widths is not None:
                self._header_width = int(grid.widths[rows[at]])
            rows = rows[at + 1 :]
            head = head[at + 1 :]
            if _lacks_row_name(grid, self._header_width, rows, reach):
                names = ["rownames", *names[:-1]]
        self._names = [" ".join(text.split()) for text in names[: len(grid.columns)]]
        if len(head) > 1 and head[0] != self._header and _is_units_row(head[0], head[1:]):
            _note_skipped(grid, rows[:1], "of units or column names", self._remarks)
            self._units = head[0]
            return rows[1:]
        return rows


def _take(column: pa.Array, rows: np.ndarray) -> pa.Array:
    """Takes rows that are in order. Most often they have no gaps, and need no copy."""
    if len(rows) and rows[-1] - rows[0] + 1 == len(rows):
        return column.slice(rows[0], len(rows))
    return column.take(rows)


def _name_for_blank(place: int, taken: list[str]) -> str:
    """Names a column without a header as pandas does, also in a file that pandas saved with such a name before."""
    choices = [f"Unnamed: {place}", *(f"Unnamed: {place}.{copy}" for copy in range(1, len(taken) + 1))]
    return next(name for name in choices if name not in taken)


def _header_place(head: list[Row], request: Request) -> int | None:
    """Returns the index of the header among the first rows, or None if the file has no header."""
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


def _given_names(grid: Grid, rows: np.ndarray, reach: np.ndarray, request: Request, remarks: Remarks) -> list[str]:
    """Chooses the names for a file without a header from the request's layouts."""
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


def _lacks_row_name(grid: Grid, header_width: int, rows: np.ndarray, reach: np.ndarray) -> bool:
    """Returns whether the header names every column but the first, as R's `write.table` does."""
    if grid.widths is None or len(rows) < 2 or not (grid.widths[rows] == header_width + 1).all():
        return False
    are_unique = len(set(grid.texts(0, rows))) == len(rows)
    first_is_counter = grid.texts(0, rows[:1]) == ["1"]
    return are_unique and (reach[rows] > header_width).any() and (first_is_counter or grid.origin.delimiter != ",")


def _without_repeated_header(grid: Grid, header: Row, rows: np.ndarray, remarks: Remarks) -> np.ndarray:
    if len(header) < 2:
        return rows
    repeats = rows
    for place, text in enumerate(header):
        repeats = repeats[grid.equals(place, text)[repeats]]
        if not len(repeats):
            return rows
    _note_skipped(grid, repeats, "with the header again", remarks)
    return np.setdiff1d(rows, repeats, assume_unique=True)


def _is_units_row(row: Row, below: list[Row]) -> bool:
    """Returns whether the row has words, such as kg or yyyy-mm-dd, above columns of values."""
    if all(re.fullmatch(r"[-:=_]*", cell) for cell in row):
        return True
    over_values = []
    over_nothing = []
    for cell, *column in zip(row, *below, strict=True):
        if _STARTS_AS_VALUE.match(cell) or (cell and cell in column):
            return False  # This is a row of data.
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


def _without_comments(grid: Grid, rows: np.ndarray, width: int, remarks: Remarks) -> np.ndarray:
    """Drops the lines that start with #, unless they have all the cells of a row."""
    if grid.widths is None:
        return rows
    marked = grid.starts_with(0, "#")
    comments = marked[rows] & (grid.widths[rows] < width)
    _note_skipped(grid, rows[comments], "of comments", remarks)
    return rows[~comments]


def _without_footer(
    grid: Grid, rows: np.ndarray, filled: np.ndarray, width: int, remarks: Remarks, *, has_all_rows: bool
) -> np.ndarray:
    """Drops the totals and remarks at the end. A sum can be checked only in a grid that `has_all_rows`."""
    end = len(rows)
    while end > max(1, len(rows) - 10):
        last = rows[end - 1]
        is_remark = width > 2 and filled[last] == 1 and grid.widths is not None and grid.widths[last] == 1
        (row,) = grid.rows(rows[end - 1 : end])
        must_add_up = has_all_rows and filled[last] >= width
        if not (is_remark or row[0] == "```" or _is_total_row(grid, row, rows[: end - 1], must_add_up)):
            break
        end -= 1
    _note_skipped(grid, rows[end:], "of totals or remarks below the table", remarks)
    return rows[:end]


def _is_total_row(grid: Grid, row: Row, above: np.ndarray, must_add_up: bool) -> bool:
    place = next((place for place, cell in enumerate(row) if cell and not _NUMBER_LIKE.fullmatch(cell)), None)
    if place is None or not _TOTAL.fullmatch(fold(row[place])):
        return False
    if grid.equals(place, row[place])[above].any():
        return False  # The word is an ordinary value of its column.
    if not must_add_up:
        return True
    return any(_is_sum(cell, grid.texts(place, above)) for place, cell in enumerate(row))


def _is_sum(cell: str, column: list[str]) -> bool:
    try:
        total, *parts = (float(text.replace(",", ".")) for text in [cell, *column] if text)
    except ValueError:
        return False
    return total != 0 and len(parts) > 1 and math.isclose(total, sum(parts), rel_tol=1e-4)


def _check_widths(grid: Grid, rows: np.ndarray, reach: np.ndarray, named: int, allowed: int) -> None:
    """Refuses a line that lacks a cell for one of the `named` columns, or has text beyond the `allowed` ones."""
    if grid.widths is None:
        return
    wrong = rows[(grid.widths[rows] < named) | (reach[rows] > allowed)]
    if len(wrong):
        cells = int(grid.widths[wrong[0]])
        advice = (
            "Complete the line or delete it."
            if cells < named
            else f"Put quotes around a value that contains {grid.origin.delimiter!r}, or give the right --delimiter."
        )
        raise InputError(
            f"{grid.origin.name}, line {grid.lines[wrong[0]]}, has {counted(cells, 'cell')}, "
            f"but the table has {counted(named, 'column')}. {advice}"
        )


def _note_skipped(grid: Grid, rows: np.ndarray, why: str, remarks: Remarks) -> None:
    if not len(rows):
        return
    name = grid.origin.name
    word = grid.origin.row_word
    first = f"{word} {grid.lines[rows[0]]}"

    def sentence(count: int) -> str:
        where = f"from {first}" if count > 1 else first
        return f"Skipped {counted(count, word)} {why} in {name} ({where})."

    remarks.tally((name, why), len(rows), sentence)
