"""Splits delimited text into grids of cells, with the standard library's `csv`."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorfed.data.read.files import limits
from tailorfed.data.read.files.decoding import TextFile
from tailorfed.data.read.files.formats import blocks_of
from tailorfed.data.read.files.last_line import without_unfinished_line
from tailorfed.data.read.files.raw import Grid, Origin, Request, text_rows
from tailorfed.data.read.remarks import Remarks
from tailorfed.errors import InputError

_DELIMITERS = ("\t", ";", "|", ",", " ")  # Those that are less likely inside a value come first.
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";"}
_SEP_LINE = re.compile(r'"?sep=(.)"?[^\w\n]*\n', re.IGNORECASE)
_FILLED = re.compile(r"[^\s,;|]")
_HEAD_LINES = 100
_HEAD_CHARACTERS = 1 << 17  # of each line
_BATCH_ROWS = 128  # This is more than a header or a footer is looked for in.

Record = tuple[int, list[str]]  # a row's first line number, and its cells


@dataclass(frozen=True)
class Dialect:
    """How a file writes its cells."""

    delimiter: str
    quote: str = '"'
    escape: str | None = None

    def reader(self, lines: Iterable[str], *, strict: bool) -> Any:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=strict,
        )

    def split_line(self, line: str) -> list[str]:
        """Splits one line by itself. Quotes that do not pair up within it are plain characters."""
        if line.count(self.quote) % 2 == 0:
            with suppress(csv.Error):
                return next(self.reader([line], strict=False))
        cells = line.rstrip("\n").split(self.delimiter)
        return [cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == self.quote else cell for cell in cells]


def read_delimited(origin: Origin, text: TextFile, request: Request, remarks: Remarks) -> Iterator[Grid]:
    """Yields one grid for the whole file, or one for each piece if the request is streaming."""
    head = [line[:_HEAD_CHARACTERS] for line in itertools.islice(filter(_FILLED.search, text.lines()), _HEAD_LINES)]
    if not head:
        raise InputError(f"{origin.name} has no rows. Export it again.")
    delimiter = None if request.predicting else _given_delimiter(request.delimiter)
    declared = _SEP_LINE.fullmatch(head[0])
    if delimiter is None:
        delimiter = declared[1] if declared else _find_delimiter(head, request)
    dialect = Dialect(delimiter)
    rows = _head_rows(head, dialect)
    if not request.streaming:
        line_count = sum(block.count(b"\n") for block in blocks_of(text.file))
        limits.check_shape(origin.name, line_count, _usual_width(rows))

    lines = text.lines()
    if declared:
        lines = ("\n" if line == declared[0] else line for line in lines)
    # Loggers end each record with a semicolon, which stays on the last cell when the file is saved another way.
    ends = [cell for row in rows for cell in list(filter(None, row))[-1:]]
    has_end_marks = sum(cell.rstrip().endswith(";") for cell in ends) > 0.8 * len(ends)
    for grid in split_lines(origin, lines, dialect, request, remarks):
        if has_end_marks:
            grid = replace(grid, columns=[pc.utf8_rtrim(column, "; ") for column in grid.columns])
        yield grid


def split_lines(
    origin: Origin, lines: Iterable[str], dialect: Dialect, request: Request, remarks: Remarks
) -> Iterator[Grid]:
    """Yields the lines' cells as grids. The last is never short, so it has the whole footer."""
    origin = replace(origin, delimiter=dialect.delimiter)
    if request.streaming:
        lines = without_unfinished_line(origin.name, lines, dialect.split_line, request, remarks)
    records = _records(origin.name, lines, dialect)
    batches: list[pa.ListArray] = []
    numbers: list[np.ndarray] = []
    cells = 0
    widest = 0
    while batch := list(itertools.islice(records, _BATCH_ROWS)):
        if request.streaming and cells >= limits.PIECE_CELLS and len(batch) == _BATCH_ROWS:
            yield replace(_take_grid(origin, batches, numbers), is_last=False)
            cells = 0
        first_lines, rows = zip(*batch, strict=True)
        widest = max(widest, *map(len, rows))
        cells += len(rows) * widest
        limits.check_shape(origin.name, len(batches) * _BATCH_ROWS + len(rows), widest)
        batches.append(text_rows(rows))
        numbers.append(np.array(first_lines, dtype=np.int64))
    if not batches:
        raise InputError(f"{origin.name} has no rows. Export it again.")
    yield _take_grid(origin, batches, numbers)


def _take_grid(origin: Origin, batches: list[pa.ListArray], numbers: list[np.ndarray]) -> Grid:
    """Joins the batches, and empties both lists so that the cells are not held twice."""
    rows = pa.concat_arrays(batches)
    lines = np.concatenate(numbers)
    batches.clear()
    numbers.clear()
    return Grid.of(origin, rows, lines)


def _records(name: str, lines: Iterable[str], dialect: Dialect) -> Iterator[Record]:
    """Yields the rows that are not empty."""
    if dialect.delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    lines, copies = itertools.tee(lines)
    reader = dialect.reader(lines, strict=True)
    width = None
    for first_line in copies:
        number = reader.line_num + 1
        error = None
        try:
            row = next(reader)
        except csv.Error as raised:
            error = raised
        if error or reader.line_num > number:
            span = [first_line, *itertools.islice(copies, reader.line_num - number)]
            if rows := _rows_with_stray_quotes(span, dialect, width):
                yield from enumerate(rows, number)
                continue
        if error:
            raise InputError(f"{name}, line {number}: {_explain(error)}")
        if any(row):
            width = len(row)
            yield number, row


def _rows_with_stray_quotes(span: list[str], dialect: Dialect, width: int | None) -> list[list[str]] | None:
    """Returns a row for each line if the quotes that join or break these lines are plain characters.

    Files with tabs often quote nothing, and people write ditto marks. `width` is that of the row above.
    """
    rows = [dialect.split_line(line) for line in span]
    if max(len(cell) for row in rows for cell in ["", *row]) > limits.MOST_CELL_CHARACTERS:
        return None
    if len(span) == 1 and span[0].count(dialect.quote) % 2 == 0:
        return rows
    width = width or len(rows[0])
    are_whole = width > 1 and all(len(row) == width for row in rows if any(row))
    are_ditto_marks = len(rows) > 1 and dialect.quote in rows[0] and dialect.quote in rows[-1]
    return rows if are_whole and (dialect.delimiter == "\t" or are_ditto_marks) else None


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a cell is over the limit of {limits.MOST_CELL_CHARACTERS:,} characters, or a quote is not closed."
    return 'a quotation mark is not closed. Close it, or write it as "" inside a quoted cell.'


def _given_delimiter(given: str | None) -> str | None:
    if not given:
        return None
    delimiter = _DELIMITER_NAMES.get(given.lower(), given)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise InputError(f"--delimiter cannot be {given!r}. Give one character such as ';', or tab or space.")
    return delimiter


def _find_delimiter(head: list[str], request: Request) -> str:
    """Returns the delimiter under which the first lines show the wanted columns, or else the most regular table.

    The sniffers of `csv` and DuckDB do not know the columns, and are misled by titles, footers and quoted commas.
    """
    expected_widths = {len(layout) for layout in request.layouts}
    remembered = _given_delimiter(request.delimiter)

    def merit(delimiter: str) -> tuple[int, ...]:
        rows = _head_rows(head, Dialect(delimiter))
        if not rows:
            return ()
        body = rows[len(rows) // 2 :]
        width = _usual_width(rows)
        share = sum(len(row) == width for row in body) / len(body)
        is_regular = share >= 0.5
        matches = max(map(request.matches, rows[:30] if is_regular else rows[:1]))
        fits = is_regular and width in expected_widths
        splits = is_regular and width > 1 and any(cell.strip(",") for row in body for cell in row[1:])
        is_steady = splits and share >= 0.9 and delimiter != " "
        return matches, fits, fits and delimiter == remembered, splits, is_steady

    present = [delimiter for delimiter in _DELIMITERS if delimiter == "\t" or any(delimiter in line for line in head)]
    return max([remembered, *present] if remembered else present, key=merit)


def _head_rows(head: list[str], dialect: Dialect) -> list[list[str]]:
    """Returns the rows above the first fault. The head may end within a cell."""
    rows = []
    with suppress(InputError):
        for _, row in _records("", head, dialect):
            rows.append(row)
    return rows


def _usual_width(rows: list[list[str]]) -> int:
    """Returns the commonest width in the lower half of the rows, which is past any title."""
    widths = Counter(map(len, rows[len(rows) // 2 :]))
    return widths.most_common(1)[0][0] if widths else 1
