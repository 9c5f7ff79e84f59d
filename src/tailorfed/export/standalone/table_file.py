"""A delimited text file as the columns that a model needs."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import lzma
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailorfed.data.tables.spelling import listed, name_key
from tailorfed.errors import InputError

_DELIMITERS = ",\t;| "
_LINES_BEFORE_HEADER = 30

Record = tuple[int, list[str]]  # a line's number and its cells


@dataclass(frozen=True)
class TextTable:
    name: str
    columns: dict[str, list[str]]
    lines: list[int]
    delimiter: str | None = None


def read_table(path: Path, description: dict[str, Any]) -> TextTable:
    """The columns are named as in training. The client column is among them if the file has it."""
    reading = description["reading"]
    needed = [entry["column"] for entry in description["inputs"]]
    text = _read_text(path, reading["encoding"])
    delimiters = list(dict.fromkeys([reading["delimiter"] or ",", *_DELIMITERS]))
    delimiter, header, skipped = _find_header(path, text, delimiters, needed, reading["layouts"])
    try:
        records = _split(text, delimiter, strict=True)[skipped:]
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV ({error}). Check that every quote is closed.") from None
    records = [(line, row) for line, row in records if len(row) == len(header) or not row[0].startswith("#")]
    if not records:
        raise InputError(f"{path} has a header but no rows. Add the rows to predict.")
    for line, row in records:
        if len(row) < len(header) or any(row[len(header) :]):
            raise InputError(f"{path}, line {line}, has {len(row)} cells, not {len(header)}. Correct the line.")
    places = _places(header, [*needed, *filter(None, [description["client_column"]])])
    columns = {name: [row[place] for _, row in records] for name, place in places.items()}
    return TextTable(str(path), columns, [line for line, _ in records], delimiter)


def _read_text(path: Path, encoding: str | None) -> str:
    content = path.read_bytes()
    try:
        if path.suffix.lower() in (".gz", ".xz"):
            content = gzip.decompress(content) if path.suffix.lower() == ".gz" else lzma.decompress(content)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path} cannot be unpacked ({error}). Give the table as plain CSV.") from None
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for codec in ["utf-16"] if is_utf16 else ["utf-8-sig", encoding or "cp1252"]:
        try:
            text = content.decode(codec)
        except UnicodeError:
            continue
        if "\x00" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{path} is not a text table. Save it as CSV in UTF-8.")


def _split(text: str, delimiter: str, *, strict: bool) -> list[Record]:
    if delimiter == " ":
        text = "\n".join(line.strip() for line in text.replace("\t", " ").split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    records = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, row) for line, row in records if any(row) or len(row) > 1]


def _places(header: list[str], names: list[str]) -> dict[str, int]:
    exact = {cell: place for place, cell in reversed(list(enumerate(header)))}
    loose = {name_key(cell): place for cell, place in exact.items()}
    found = {name: exact.get(name, loose.get(name_key(name))) for name in names}
    return {name: place for name, place in found.items() if place is not None}


def _find_header(
    path: Path, text: str, delimiters: list[str], needed: list[str], layouts: list[list[str]]
) -> tuple[str, list[str], int]:
    """The delimiter, the columns' names, and how many records come before the rows."""
    top = "\n".join(text.lstrip("\n").split("\n", _LINES_BEFORE_HEADER)[:_LINES_BEFORE_HEADER])
    candidates = []
    for delimiter in delimiters:
        try:
            records = _split(top, delimiter, strict=False)
        except csv.Error:
            continue  # a long line split in the wrong way is one cell, which is too long
        candidates += [(delimiter, row, place + 1) for place, (_, row) in enumerate(records)]
    if not candidates:
        raise InputError(f"{path} has no rows. Give a table with {listed(needed)}.")
    best = max(candidates, key=lambda candidate: len(_places(candidate[1], needed)))
    found = _places(best[1], needed)
    if len(found) == len(needed):
        return best
    for delimiter, row, place in candidates if not found else ():
        for layout in layouts:
            if place == 1 and len(layout) == len(row):
                return delimiter, layout, 0
    absent = [name for name in needed if name not in found]
    raise InputError(
        f"{path} has no column {listed(absent)}, which the model was trained with. "
        "Add it to the header; its cells may be empty."
    )
