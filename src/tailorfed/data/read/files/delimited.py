"""Delimited text to a grid of cells."""

from __future__ import annotations

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tailorfed.data.read.files.limits import MOST_CELL_CHARACTERS, check_shape
from tailorfed.data.read.files.raw import Grid, Origin, Request, text_columns
from tailorfed.errors import InputError

_DELIMITERS = ("\t", ";", "|", ",", " ")  # the less likely inside a value, the earlier
_NAMED = {"\\t": "\t", "tab": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";"}
_SEP_LINE = re.compile(r'"?sep=(.)"?[^\w\n]*(?=\n)', re.IGNORECASE)
_END_THEN_COMMAS = re.compile(r"(?m)(?<=\d);,+$")
_NUMBER_THEN_END = re.compile(r"[-+.,\deE]+ ?;")
END_MARK = "; "
_HEAD_LINES = 100
_HEAD_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class _Records:
    rows: list[list[str]]
    lines: list[int]
    spans_lines: bool


def read_delimited(origin: Origin, text: str, request: Request) -> Grid:
    grid = split_cells(*find_dialect(origin, text, request))
    if not grid.columns or not has_end_marks(grid.columns[-1][:_HEAD_LINES].to_pylist()):
        return grid
    return replace(grid, columns=[*grid.columns[:-1], pc.utf8_rtrim(grid.columns[-1], END_MARK)])


def find_dialect(origin: Origin, text: str, request: Request) -> tuple[Origin, str]:
    """The origin with its delimiter, and the text without what would hinder splitting it."""
    if not re.search(r"[^\s,;|\"]", text):
        raise InputError(f"{origin.name} has no rows. Export it again.")
    delimiter = None if request.predicting else _given_delimiter(request.delimiter)
    if declared := _SEP_LINE.match(text):
        delimiter = delimiter or declared[1]
        text = text[declared.end() :]
    text = text.rstrip("\n")
    head = text[:_HEAD_CHARACTERS].split("\n", _HEAD_LINES)[:_HEAD_LINES]
    if _mostly(bool(_END_THEN_COMMAS.search(line)) for line in head if line.strip()):
        text = _END_THEN_COMMAS.sub("", text)
        head = [_END_THEN_COMMAS.sub("", line) for line in head]
    delimiter = delimiter or _detect_delimiter(head, request)
    check_shape(origin.name, text.count("\n"), 1)
    if delimiter == " ":
        text = re.sub(r"(?m)^ +| +$", "", text.replace("\t", " "))
    elif delimiter == "," and all(line.endswith(";") for line in head if line):
        text = re.sub(r"(?m);$", "", text)
    return replace(origin, delimiter=delimiter), text


def _mostly(findings: Iterable[bool]) -> bool:
    found = list(findings)
    return sum(found) > 0.8 * len(found)


def has_end_marks(last_cells: list[str]) -> bool:
    """Loggers end each record with a semicolon, which stays on the last number when the file is saved another way."""
    return _mostly(bool(_NUMBER_THEN_END.fullmatch(cell)) for cell in last_cells[:_HEAD_LINES] if cell)


def _dialect(origin: Origin, quote: str = '"', escape: str | None = None) -> dict[str, Any]:
    return {"delimiter": origin.delimiter, "quotechar": quote, "escapechar": escape, "skipinitialspace": True}


def records_of(origin: Origin, text: str) -> tuple[list[list[str]], list[int]]:
    """The rows' cells and line numbers, with the standard library alone."""
    records = _split_carefully(origin, text, _dialect(origin))
    return records.rows, records.lines


def split_cells(origin: Origin, text: str, *, quote: str = '"', escape: str | None = None) -> Grid:
    dialect = _dialect(origin, quote, escape)
    grid = _split_quickly(origin, text, dialect) or _as_grid(origin, _split_carefully(origin, text, dialect))
    columns = [pc.utf8_trim_whitespace(column) for column in grid.columns]
    return replace(grid, columns=columns, lines=grid.lines + origin.shift)


def split_lines(lines: list[str], request: Request) -> list[list[str]]:
    """Roughly, each on its own."""
    delimiter = _given_delimiter(request.delimiter) or _detect_delimiter(lines, request)
    return [line.split() if delimiter == " " else _split_line(line, delimiter) for line in lines]


def _given_delimiter(given: str | None) -> str | None:
    delimiter = _NAMED.get(given.lower(), given) if given else None
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"--delimiter cannot be {given!r}. Give one character such as ';', or tab or space.")
    return delimiter


def _detect_delimiter(head: list[str], request: Request) -> str:
    sizes = {len(layout) for layout in request.layouts}
    remembered = _given_delimiter(request.delimiter)

    readings = [head] if (joined := _joined_in_quotes(head)) == head else [head, joined]

    def merit(delimiter: str) -> tuple[int, ...]:
        return max(merit_in(reading, delimiter) for reading in readings)

    def merit_in(reading: list[str], delimiter: str) -> tuple[int, ...]:
        lines = [" ".join(line.split()) if delimiter == " " else line for line in reading if line.strip()]
        rows = [row for line in lines if any(row := _split_line(line, delimiter))]
        body = rows[len(rows) // 2 :]  # past any title
        if not body:
            return ()
        width, times = Counter(map(len, body)).most_common(1)[0]
        regular = times >= len(body) / 2
        matches = max(request.matches(row) for row in rows[:30] if regular or row is rows[0])
        splits = regular and sum(any(row[1:]) for row in body) > 0 and width > 1
        fits = regular and width in sizes
        steady = splits and times >= 0.9 * len(body) and delimiter != " "
        return matches, fits, fits and delimiter == remembered, splits, steady

    present = [delimiter for delimiter in _DELIMITERS if delimiter == "\t" or any(delimiter in line for line in head)]
    return max([remembered, *present] if remembered else present, key=merit)


def _joined_in_quotes(lines: list[str]) -> list[str]:
    """A line for each row, if an open quote is a cell of several lines. A row that never closes is left out."""
    rows = []
    parts = []
    quotes = 0
    for line in lines:
        parts.append(line)
        quotes += line.count('"')
        if quotes % 2 == 0:
            rows.append(" ".join(parts))
            parts = []
    return rows


def _split_line(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return line.split(delimiter)


def _split_quickly(origin: Origin, text: str, dialect: dict[str, Any]) -> Grid | None:
    """Arrow's reader for a long file that is regular after its first lines. None if it is anything else."""
    *head, body = text.split("\n", _HEAD_LINES)
    delimiter = dialect["delimiter"]
    quote = dialect["quotechar"]
    if len(head) < _HEAD_LINES or not delimiter.isascii() or delimiter == " " or dialect["escapechar"]:
        return None
    content = body.encode() + b"\n"
    if quote in body and not _quoted_plainly(content, delimiter, quote):
        return None
    try:
        top = _records(origin, "\n".join(head), dialect | {"strict": True})
        names = [str(place) for place in range(len(top.rows[-1]) if top.rows else 0)]
        if len(names) < 2 or len(names) < max(map(len, top.rows)) or top.spans_lines:
            return None
        count = content.count(b"\n")
        check_shape(origin.name, count, len(names))
        rest = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 23),
            pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=quote, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except (csv.Error, pa.ArrowInvalid):
        return None
    longest = max(pc.max(pc.binary_length(column)).as_py() for column in rest.columns)
    if rest.num_rows != count or longest > MOST_CELL_CHARACTERS:
        return None
    first = _as_grid(origin, top)
    return Grid(
        origin,
        [pa.concat_arrays([above, *below.chunks]) for above, below in zip(first.columns, rest.columns, strict=True)],
        np.concatenate([first.lines, _HEAD_LINES + 1 + np.arange(count)]),
        np.array([*map(len, top.rows), *[len(names)] * count]),
    )


def _quoted_plainly(content: bytes, delimiter: str, quote: str) -> bool:
    """Whether every quote opens or closes a whole cell, where both readers agree."""
    d, q = (f"\\x{ord(character):02x}" for character in (delimiter, quote))
    cell = rf"(?:{q}(?:[^{q}\n]|{q}{q})*{q}|[^{q}{d}\n]*)"
    whole = pa.array([content], pa.large_binary())
    return pc.match_substring_regex(whole, rf"\A(?:{cell}[{d}\n])*\z")[0].as_py()


def _split_carefully(origin: Origin, text: str, dialect: dict[str, Any]) -> _Records:
    """Quotes that join lines or never close are plain characters, if every line is then a whole row."""
    quoted = None
    try:
        quoted = _records(origin, text, dialect | {"strict": True})
        if not quoted.spans_lines:
            return quoted
    except csv.Error as error:
        problem = str(error)
    by_line = _line_by_line(origin, text, dialect)
    widths = [len(row) for row in by_line.rows]
    title = next((place for place, width in enumerate(widths[:10]) if width == widths[-1]), 0)
    regular = len(set(widths[title:])) == 1
    if quoted is not None:
        return by_line if regular and widths[-1] > 1 and len(quoted.rows[-1]) == widths[-1] else quoted
    quote = dialect["quotechar"]
    closed = dialect["delimiter"] == "\t" or all(line.count(quote) % 2 == 0 for line in text.split("\n"))
    if regular and closed and max(len(cell) for row in by_line.rows for cell in row) <= MOST_CELL_CHARACTERS:
        return by_line
    raise InputError(f"{origin.name}, {problem}")


def _line_by_line(origin: Origin, text: str, dialect: dict[str, Any]) -> _Records:
    quote = dialect["quotechar"]

    def split(line: str) -> list[str]:
        if quote in line and line.count(quote) % 2 == 0:
            with contextlib.suppress(csv.Error):
                return next(csv.reader([line], **dialect))  # lenient about what follows a closing quote
        cells = line.split(dialect["delimiter"])
        return [cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == quote else cell for cell in cells]

    numbered = [(number, split(line)) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    rows = [row for _, row in numbered]
    check_shape(origin.name, len(rows), max(map(len, rows)))
    return _Records(rows, [number for number, _ in numbered], spans_lines=False)


def _records(origin: Origin, text: str, dialect: dict[str, Any]) -> _Records:
    reader = csv.reader(io.StringIO(text, newline="\n"), **dialect)
    rows: list[list[str]] = []
    lines: list[int] = []
    done = 0
    widest = 0
    spans_lines = False
    try:
        for row in reader:
            if row:
                rows.append(row)
                lines.append(done + 1)
                widest = max(widest, len(row))
                check_shape(origin.name, len(rows), widest)
            spans_lines |= reader.line_num > done + 1
            done = reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            mend = f"a cell is over the limit of {MOST_CELL_CHARACTERS:,} characters, or a quote is not closed."
        else:
            mend = 'a quotation mark is not closed. Close it, or write it as "" inside a quoted cell.'
        raise csv.Error(f"line {origin.shift + done + 1}: {mend}") from None
    return _Records(rows, lines, spans_lines)


def _as_grid(origin: Origin, records: _Records) -> Grid:
    widths = np.array([len(row) for row in records.rows], dtype=np.int64)
    columns = text_columns(records.rows, int(widths.max(initial=0)))
    return Grid(origin, columns, np.array(records.lines, dtype=np.int64), widths)
