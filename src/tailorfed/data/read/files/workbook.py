"""Reads a sheet of an xlsx workbook as a table, with python-calamine."""

from __future__ import annotations

import datetime
import re
import zipfile
from dataclasses import replace
from typing import IO, Any

import numpy as np

from tailorfed.data import limits
from tailorfed.data.names.spelling import fold
from tailorfed.data.phrases import counted, listed, shown
from tailorfed.data.read.files.layout import TableFinder
from tailorfed.data.read.files.raw import Grid, Origin, RawTable, Request, text_rows
from tailorfed.data.read.files.sheet_xml import SheetXml, XmlCell
from tailorfed.data.read.remarks import Remarks
from tailorfed.errors import InputError, did_you_mean

_SHEET_HEAD_ROWS = 50
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_COMMA_NUMBER = re.compile(r"\d,\d")

SheetRows = list[list[Any]]  # The values from A1 on, with None for an empty cell.


class Sheet:
    """One sheet's values, and its XML."""

    def __init__(self, name: str, book: Any, archive: zipfile.ZipFile, title: str) -> None:
        self.xml = SheetXml(archive, title)
        height, width = self.xml.extent()  # calamine would allocate this whole rectangle.
        limits.check_shape(name, 1, width)
        limits.check_workbook_cells(name, height * width)
        self._loaded = book.get_sheet_by_name(title, load_merged_cells=True)

    def complete_rows(self, name: str) -> SheetRows:
        """Returns all rows, with merged cells filled and dates before 1900 restored."""
        rows: SheetRows = self._loaded.to_python(skip_empty_area=False, empty_as_none=True)
        if any(isinstance(value, datetime.time) for row in rows for value in row):
            for cell, moment in self.xml.dates_before_1900():
                if isinstance(rows[cell.row][cell.column], datetime.time):
                    rows[cell.row][cell.column] = moment
        filled = 0
        for (top, left), (bottom, right) in self._loaded.merged_cell_ranges:
            if top >= len(rows) or left >= len(rows[top]) or rows[top][left] is None:
                continue
            is_title = right > left and sum(value is not None for value in rows[top]) == 1
            if is_title:
                continue
            for row in rows[top : bottom + 1]:
                filled += len(row[left : right + 1])
                limits.check_workbook_cells(name, filled)
                if any(value is not None for value in row):
                    row[left : right + 1] = [rows[top][left] for _ in row[left : right + 1]]
        return rows


def read_workbook(origin: Origin, file: IO[bytes], request: Request, remarks: Remarks) -> RawTable:
    """Reads the sheet that the request names, or the one that has the wanted columns."""
    import python_calamine

    name = origin.name
    try:
        with zipfile.ZipFile(file) as archive:
            # zipfile never gives more than the declared sizes.
            limits.check_workbook_bytes(name, sum(member.file_size for member in archive.infolist()))
            file.seek(0)
            book = python_calamine.CalamineWorkbook.from_filelike(file)
            sheet = _choose_sheet(name, book, archive, request, remarks)
            rows = sheet.complete_rows(name)
            unsaved = sheet.xml.unsaved_formulas()
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged part makes the zip, XML and sheet parsers raise many kinds.
        raise InputError(f"{name} is not a readable xlsx workbook ({error}). Save it as xlsx or CSV.") from None

    lines = [line for line, row in enumerate(rows, 1) if row.count(None) < len(row)]
    rows = [rows[line - 1] for line in lines]
    has_commas = any(isinstance(value, str) and _COMMA_NUMBER.search(value) for row in rows for value in row)
    may_expect_commas = has_commas or request.predicting  # The training file may have had them.
    texts = text_rows([[_cell_text(value, may_expect_commas) for value in row] for row in rows])
    grid = replace(Grid.of(replace(origin, row_word="row"), texts, np.array(lines, np.int64)), widths=None)
    finder = TableFinder(request, remarks)
    table = finder.rows_in(grid)
    skipped = set(lines) - set(table.lines.tolist())  # These are titles and totals.
    used = {place: column for place, column in finder.columns.items() if request.needs(column)}
    if cells := [cell for cell in unsaved if cell.column in used and cell.row + 1 not in skipped]:
        raise _unsaved_formulas_error(name, cells, used)
    return table


def _choose_sheet(name: str, book: Any, archive: zipfile.ZipFile, request: Request, remarks: Remarks) -> Sheet:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    worksheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    is_visible = {sheet.name: sheet.visible == SheetVisibleEnum.Visible for sheet in worksheets}
    titles = list(is_visible)
    if request.sheet is not None:
        if named := [title for title in titles if fold(title) == fold(request.sheet)]:
            return Sheet(name, book, archive, named[0])
        if not request.predicting:
            raise InputError(f"{name} has no sheet {shown(request.sheet)}. {did_you_mean(request.sheet, titles)}")
    if len(titles) == 1:
        return Sheet(name, book, archive, titles[0])

    heads = {title: _head(book, archive, title) for title in titles}

    def merit(title: str) -> tuple[int, bool, bool]:
        head = [[_cell_text(value, False) for value in row if value is not None] for row in heads[title]]
        is_table = sum(len(row) > 1 for row in head) > 1
        return max(map(request.matches, head), default=0), is_visible[title], is_table

    highest = max(map(merit, titles))
    best = [title for title in titles if merit(title) == highest]
    others = [title for title in titles if title not in best and is_visible[title]]
    best += [title for title in others if _continues(heads[best[0]], heads[title])]
    if len(best) > 1:
        # They may hold further rows or the same rows again, and only the user knows which.
        advice = "Keep one of them" if request.predicting else "Choose one with --sheet"
        raise InputError(
            f"{name} has {len(best)} sheets that could be the table: {listed(best)}. "
            f"{advice}, or put all their rows on one sheet."
        )
    remarks.notes.append(f"Read the sheet {shown(best[0])} of {name}. Choose another with --sheet.")
    return Sheet(name, book, archive, best[0])


def _head(book: Any, archive: zipfile.ZipFile, title: str) -> SheetRows:
    """Returns a sheet's first rows. It may be beyond the limit, which holds only for the sheet that is chosen."""
    xml = SheetXml(archive, title)
    height, width = xml.extent()
    if height * width > limits.MOST_WORKBOOK_CELLS:
        book = book.from_filelike(xml.shortened_workbook())
    sheet = book.get_sheet_by_name(title, load_merged_cells=False)
    return sheet.to_python(skip_empty_area=False, nrows=_SHEET_HEAD_ROWS, empty_as_none=True)


def _continues(head: SheetRows, other: SheetRows) -> bool:
    """Returns whether the other sheet starts with a row of data that has words and numbers where this one does."""

    def shape(row: list[Any]) -> list[tuple[int, bool]]:
        return [(place, isinstance(value, str)) for place, value in enumerate(row) if value is not None]

    first = shape(other[0]) if other else []
    return len(first) > 1 and not all(is_word for _, is_word in first) and first in map(shape, head)


def _unsaved_formulas_error(name: str, cells: list[XmlCell], columns: dict[int, str]) -> InputError:
    references = ", ".join(cell.reference for cell in cells[:5])
    if len(cells) > 5:
        references += f" ... {cells[-1].reference}"
    names = listed(dict.fromkeys(columns[cell.column] for cell in cells))
    return InputError(
        f"{name} has {counted(len(cells), 'formula')} without a saved value, in {names}: {references}. The program "
        "that wrote the file did not calculate them. Open it in Excel or LibreOffice, recalculate and save it."
    )


def _cell_text(value: Any, may_expect_commas: bool) -> str:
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
    return str(value)
