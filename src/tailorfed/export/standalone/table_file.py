"""A delimited text file or a workbook as the columns that a model needs, found by the package's own rules."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tailorfed.data.read.files.decoding import decode
from tailorfed.data.read.files.delimited import END_MARK, find_dialect, has_end_marks, records_of
from tailorfed.data.read.files.formats import format_of, read_bytes
from tailorfed.data.read.files.layout import Layout, find_layout
from tailorfed.data.read.files.raw import Origin, Request, find_name
from tailorfed.data.read.files.workbook import read_sheet, refuse_unsaved_formulas
from tailorfed.data.read.parsing.spelling import category_key, listed
from tailorfed.data.read.tables.table import Remarks
from tailorfed.errors import InputError


@dataclass(frozen=True)
class TextTable:
    name: str
    columns: dict[str, list[str]]
    lines: list[int]
    delimiter: str | None = None
    remarks: Remarks = field(default_factory=Remarks)
    row_word: str = "line"

    def name_row(self, row: int) -> str:
        return f"{self.row_word} {self.lines[row]}"


@dataclass(frozen=True)
class TextGrid:
    """Every cell of the file, as `find_layout` looks at it."""

    origin: Origin
    columns: list[np.ndarray]
    lines: np.ndarray
    widths: np.ndarray | None
    start: int = 0
    is_cut: bool = False

    def rows(self, places: np.ndarray) -> list[tuple[str, ...]]:
        return list(zip(*(column[places] for column in self.columns), strict=True))

    def texts(self, column: int, places: np.ndarray) -> list[str]:
        return self.columns[column][places].tolist()

    def equals(self, column: int, text: str) -> np.ndarray:
        return self.columns[column] == text

    def starts_with(self, column: int, text: str) -> np.ndarray:
        return np.array([cell.startswith(text) for cell in self.columns[column]], dtype=bool)


def read_table(path: Path, description: dict[str, Any]) -> TextTable:
    """The columns are named and recoded as in training. The client column is among them if the file has it."""
    reading = description["reading"]
    remarks = Remarks()
    needed = [entry["column"] for entry in description["inputs"]]
    mends = reading["mends"]
    request = Request(
        wanted=(*needed, *filter(None, [description["client_column"]]), *mends["rename"]),
        layouts=tuple(map(tuple, reading["layouts"])),
        sheet=reading["sheet"],
        delimiter=reading["delimiter"],
        encoding=reading["encoding"],
        predicting=True,
    )
    grid, layout = _find_table(path, request, remarks)
    found = {name: find_name(name, layout.names) for name in request.wanted}
    found |= {new: found[old] for old, new in mends["rename"].items() if found[old] and not found.get(new)}
    if absent := [name for name in needed if found[name] is None and name not in mends["absent"]]:
        raise InputError(
            f"{path} has no column {listed(absent)}, which the model was trained with. "
            "Add it to the header; its cells may be empty."
        )
    if not len(layout.rows):
        raise InputError(f"{path} has a header but no rows. Add the rows to predict.")
    place_of = dict(zip(layout.names, layout.places, strict=True))
    columns = {name: grid.texts(place_of[own], layout.rows) for name, own in found.items() if own is not None}
    for name, spellings in mends["recode"].items():
        if name in columns:
            columns[name] = [text and spellings.get(category_key(text), text) for text in columns[name]]
    columns |= {name: [""] * len(layout.rows) for name in mends["absent"]}
    origin = grid.origin
    return TextTable(origin.name, columns, grid.lines[layout.rows].tolist(), origin.delimiter, remarks, origin.row_word)


def _find_table(path: Path, request: Request, remarks: Remarks) -> tuple[TextGrid, Layout]:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give one CSV or xlsx file.")
    content = read_bytes(path)
    format = format_of(path, content, content)
    if format == "workbook":
        rows, lines, marks = read_sheet(str(path), content, request, remarks)
        grid = TextGrid(Origin(str(path), row_word="row"), _as_columns(rows), np.array(lines, dtype=np.int64), None)
        layout = find_layout(grid, request, remarks)
        refuse_unsaved_formulas(grid, layout, marks, request)
        return grid, layout
    if format != "delimited":
        raise InputError(f"{path} is not a text table or a workbook. Save it as CSV.")
    text = decode(str(path), content, request.encoding, remarks, prefer_utf8=True)
    origin, text = find_dialect(Origin(str(path)), text, request)
    rows, lines = records_of(origin, text)
    columns = _as_columns(rows)
    if columns and has_end_marks(columns[-1].tolist()):
        columns[-1] = np.array([cell.rstrip(END_MARK) for cell in columns[-1]], dtype=object)
    grid = TextGrid(origin, columns, np.array(lines, dtype=np.int64), np.array(list(map(len, rows)), dtype=np.int64))
    return grid, find_layout(grid, request, remarks)


def _as_columns(rows: list[list[str]]) -> list[np.ndarray]:
    return [
        np.array([row[place].strip() if place < len(row) else "" for row in rows], dtype=object)
        for place in range(max(map(len, rows), default=0))
    ]
