"""Splits delimited text into grids of cells, with pyarrow and the standard library's `csv`."""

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
import pyarrow.csv

from tailorfed.data import limits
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
_FEWEST_LINES = 128  # of a batch, which is more than a header is looked for in
_FOOTER_ROWS = 16  # more than a footer has

Record = tuple[int, list[list[str]], int]  # the number of its first line, its rows, and that of its last line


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
    grids: list[Grid] = []
    rows = 0
    for grid in _batches(origin, iter(lines), dialect, limits.PIECE_CELLS * (1 if request.streaming else 8)):
        width = max(len(held.columns) for held in [grid, *grids])
        if request.streaming and rows * width >= limits.PIECE_CELLS and len(grid.lines) >= _FOOTER_ROWS:
            yield replace(_take_joined(grids), is_last=False)
            rows = 0
        rows += len(grid.lines)
        limits.check_shape(origin.name, rows, width)
        grids.append(grid)
    if not grids:
        raise InputError(f"{origin.name} has no rows. Export it again.")
    yield _take_joined(grids)


def _batches(origin: Origin, lines: Iterator[str], dialect: Dialect, cells: int) -> Iterator[Grid]:
    """Yields grids of about so many cells. pyarrow splits regular lines, and `csv` the head and all that is odd."""
    done = 0
    width = None  # of the latest row
    count = _FEWEST_LINES
    while batch := list(itertools.islice(lines, count)):
        if width and (columns := _regular_columns(batch, dialect, width)):
            yield Grid(origin, columns, done + 1 + np.arange(len(batch)), np.full(len(batch), width))
            done += len(batch)
            continue
        numbers = []
        rows = []
        end = done + len(batch)
        for first_line, found, last_line in _records(origin.name, itertools.chain(batch, lines), dialect, done, width):
            for number, row in enumerate(found, first_line):
                if any(row):
                    numbers.append(number)
                    rows.append(row)
            done = last_line
            if done >= end:  # The last cell may have gone on beyond the batch.
                break
        if rows:
            widest = max(map(len, rows))
            limits.check_shape(origin.name, len(rows), widest)
            yield Grid.of(origin, text_rows(rows), np.array(numbers, dtype=np.int64))
            width = len(rows[-1])
            count = max(cells // widest, _FEWEST_LINES)


def _regular_columns(lines: list[str], dialect: Dialect, width: int) -> list[pa.Array] | None:
    """Returns the columns if each line is a row of `width` cells, and every quote opens or closes a whole cell."""
    is_supported = dialect.delimiter.isascii() and dialect.delimiter != " " and dialect.escape is None
    if not is_supported or not _FILLED.search(lines[-1]) or max(map(len, lines)) > limits.MOST_CELL_CHARACTERS:
        return None
    text = "".join(lines)
    content = text.encode()
    if dialect.quote in text:
        d, q = (f"\\x{ord(character):02x}" for character in (dialect.delimiter, dialect.quote))
        cell = rf"(?:{q}(?:[^{q}\n]|{q}{q})*{q}|[^{q}{d}\n]*)"
        if not pc.match_substring_regex(pa.scalar(content), rf"\A{cell}(?:[{d}\n]{cell})*\z").as_py():
            return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, quote_char=dialect.quote, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return [pc.utf8_trim_whitespace(column).combine_chunks() for column in table.columns]


def _take_joined(grids: list[Grid]) -> Grid:
    """Joins the grids and empties the list. Each part of a column is freed as it is copied."""
    width = max(len(grid.columns) for grid in grids)
    origin = grids[0].origin
    lines = np.concatenate([grid.lines for grid in grids])
    widths = np.concatenate([grid.widths for grid in grids if grid.widths is not None])
    parts = [grid.padded(width).columns for grid in grids]
    grids.clear()
    columns = [pa.concat_arrays([part.pop() for part in parts]) for _ in range(width)]
    return Grid(origin, columns[::-1], lines, widths)


def _records(
    name: str, lines: Iterable[str], dialect: Dialect, lines_above: int = 0, width: int | None = None
) -> Iterator[Record]:
    """Yields each record: one row, or several that stray quotes have joined. `width` is that of the row above."""
    if dialect.delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    lines, copies = itertools.tee(lines)
    reader = dialect.reader(lines, strict=True)
    for first_line in copies:
        number = lines_above + reader.line_num + 1
        error = None
        try:
            row = next(reader)
        except csv.Error as raised:
            error = raised
        last = lines_above + reader.line_num
        if error or last > number:
            span = [first_line, *itertools.islice(copies, last - number)]
            if rows := _rows_with_stray_quotes(span, dialect, width):
                yield number, rows, last
                continue
        if error:
            raise InputError(f"{name}, line {number}: {_explain(error)}")
        if any(row):
            width = len(row)
        yield number, [row], last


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
    rows: list[list[str]] = []
    with suppress(InputError):
        for _, found, _ in _records("", head, dialect):
            rows.extend(filter(any, found))
    return rows


def _usual_width(rows: list[list[str]]) -> int:
    """Returns the commonest width in the lower half of the rows, which is past any title."""
    widths = Counter(map(len, rows[len(rows) // 2 :]))
    return widths.most_common(1)[0][0] if widths else 1
