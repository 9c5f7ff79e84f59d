"""A sheet of an xlsx workbook as a table."""

from __future__ import annotations

import datetime
import io
import re
import warnings
import zipfile
from dataclasses import replace
from typing import Any

import numpy as np

from tailorfed.data.read.files.layout import CellGrid, Layout, as_raw_table, find_layout
from tailorfed.data.read.files.limits import check_shape, check_workbook_bytes, check_workbook_cells
from tailorfed.data.read.files.raw import Grid, Origin, RawTable, Request, text_columns
from tailorfed.data.read.files.sheet_marks import SheetMarks, read_marks
from tailorfed.data.read.parsing.spelling import counted, fold, listed, name_key, shown
from tailorfed.data.read.tables.table import Remarks
from tailorfed.errors import InputError, did_you_mean

_HEAD_ROWS = 50
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_COMMA_NUMBER = re.compile(r"\d,\d")

Rows = dict[int, list[Any]]  # the values of each row that has any, by its number


def read_workbook(origin: Origin, content: bytes, request: Request, remarks: Remarks) -> RawTable:
    texts, lines, marks = read_sheet(origin.name, content, request, remarks)
    columns = text_columns(texts, max(map(len, texts), default=0))
    grid = Grid(replace(origin, row_word="row"), columns, np.array(lines, dtype=np.int64), None)
    layout = find_layout(grid, request, remarks)
    refuse_unsaved_formulas(grid, layout, marks, request)
    return as_raw_table(grid, layout)


def read_sheet(
    name: str, content: bytes, request: Request, remarks: Remarks
) -> tuple[list[list[str]], list[int], SheetMarks]:
    """The cells of each row that has any, as text; those rows' numbers; and the sheet's marks."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, warnings.catch_warnings():
            # zipfile never gives more than the declared sizes.
            check_workbook_bytes(name, sum(member.file_size for member in archive.infolist()))
            warnings.simplefilter("ignore")  # about styles and extensions, which do not matter here
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            sheet = _choose_sheet(name, book.worksheets, request, remarks)
            rows = _filled_rows(name, sheet)
            marks = read_marks(archive, sheet)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes its parsers raise
        raise InputError(f"{name} is not a readable xlsx workbook ({error}). Save it as xlsx or CSV.") from None
    _fill_merged_cells(name, rows, marks)
    has_commas = any(isinstance(value, str) and _COMMA_NUMBER.search(value) for row in rows.values() for value in row)
    may_expect_commas = has_commas or request.predicting  # the training file may have had them
    return [[_as_text(value, may_expect_commas) for value in row] for row in rows.values()], list(rows), marks


def _choose_sheet(name: str, sheets: list[Any], request: Request, remarks: Remarks) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # the stated size is often wrong
    if request.sheet is not None:
        named = [sheet for sheet in sheets if fold(sheet.title) == fold(request.sheet)]
        if named:
            return named[0]
        if not request.predicting:
            advice = did_you_mean(request.sheet, (sheet.title for sheet in sheets))
            raise InputError(f"{name} has no sheet {shown(request.sheet)}. {advice}")
    if len(sheets) == 1:
        return sheets[0]

    heads = {sheet: list(sheet.iter_rows(max_row=_HEAD_ROWS, values_only=True)) for sheet in sheets}

    def merit(sheet: Any) -> tuple[int, bool, bool]:
        head = [[str(value) for value in row if value is not None] for row in heads[sheet]]
        is_table = sum(len(row) > 1 for row in head) > 1
        return max(map(request.matches, head), default=0), sheet.sheet_state == "visible", is_table

    merits = [merit(sheet) for sheet in sheets]
    best = [sheet for sheet, found in zip(sheets, merits, strict=True) if found == max(merits)]
    others = [sheet for sheet in sheets if sheet not in best and sheet.sheet_state == "visible"]
    best += [sheet for sheet in others if _goes_on(heads[best[0]], heads[sheet])]
    if len(best) > 1:
        # They may hold further rows or the same rows again, and only the user knows which.
        mend = "Keep one of them" if request.predicting else "Choose one with --sheet"
        raise InputError(
            f"{name} has {len(best)} sheets that could be the table: {listed(sheet.title for sheet in best)}. "
            f"{mend}, or put all their rows on one sheet."
        )
    remarks.notes.append(f"Read the sheet {shown(best[0].title)} of {name}. Choose another with --sheet.")
    return best[0]


def _goes_on(head: list[tuple[Any, ...]], other: list[tuple[Any, ...]]) -> bool:
    """Whether the other sheet starts, without a header, with a row that has words and numbers where this one's do."""

    def shape(row: tuple[Any, ...]) -> list[tuple[int, bool]]:
        return [(place, isinstance(value, str)) for place, value in enumerate(row) if value is not None]

    first = shape(other[0]) if other else []
    return len(first) > 1 and not all(is_word for _, is_word in first) and first in map(shape, head)


def _filled_rows(name: str, sheet: Any) -> Rows:
    rows: Rows = {}
    visited = widest = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        row = list(values)
        visited += len(row) + 1
        while row and row[-1] is None:
            row.pop()
        if row:
            rows[line] = row
            widest = max(widest, len(row))
            check_shape(name, len(rows), widest)
        check_workbook_cells(name, max(visited, len(rows) * widest))
    return rows


def _fill_merged_cells(name: str, rows: Rows, marks: SheetMarks) -> None:
    """A file holds the value of merged cells only in the first. One that is alone in its row is a title or remark."""
    widest = max(map(len, rows.values()), default=0)
    last = max(rows, default=0)
    visited = 0
    for left, top, right, bottom in marks.merged:
        first = rows.get(top, [])
        if len(first) < left or first[left - 1] is None:
            continue
        right = min(right, widest)
        bottom = min(bottom, last)
        if right > left and sum(value is not None for value in first) == 1:
            continue
        visited += (bottom - top + 1) * (right - left + 1)
        check_workbook_cells(name, visited)
        for row in filter(None, map(rows.get, range(top, bottom + 1))):
            row += [None] * (right - len(row))
            row[left - 1 : right] = [first[left - 1]] * (right - left + 1)


def refuse_unsaved_formulas(grid: CellGrid, layout: Layout, marks: SheetMarks, request: Request) -> None:
    from openpyxl.utils import get_column_letter

    ignored = set(map(name_key, request.ignored))
    used = {
        place + 1: name
        for name, place in zip(layout.names, layout.places, strict=True)
        if (name_key(name) in request.wanted_keys if request.predicting else name_key(name) not in ignored)
    }
    skipped = set(grid.lines.tolist()) - set(grid.lines[layout.rows].tolist())  # titles and totals
    cells = [(line, column) for line, column in marks.unsaved if column in used and line not in skipped]
    if cells:
        places = [f"{get_column_letter(column)}{line}" for line, column in cells]
        names = listed(dict.fromkeys(used[column] for _, column in cells))
        raise InputError(
            f"{grid.origin.name} has {counted(len(cells), 'formula')} without a saved value, in {names}: "
            f"{', '.join(places[:5])}{f' ... {places[-1]}' * (len(places) > 5)}. The program that wrote the file "
            "did not calculate them. Open it in Excel or LibreOffice, recalculate and save it."
        )


def _as_text(value: Any, may_expect_commas: bool) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        # Among numbers typed as text with decimal commas, a true 1.234 must not pass for 1234.
        return text + "0" if may_expect_commas and _LIKE_THOUSANDS.fullmatch(text) else text
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return repr(value.total_seconds())
    return str(value).strip()
