"""A sheet of an xlsx workbook as a grid of cells."""

from __future__ import annotations

import datetime
import io
import re
import warnings
import zipfile
from dataclasses import replace
from typing import Any

import numpy as np

from tailorfed.data.tables import limits
from tailorfed.data.tables.raw import Grid, Origin, Request, text_columns
from tailorfed.data.tables.spelling import fold, listed, shown
from tailorfed.data.tables.table import Remarks
from tailorfed.errors import InputError, did_you_mean

_HEAD_ROWS = 50
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_COMMA_NUMBER = re.compile(r"\d,\d")


def read_workbook(origin: Origin, content: bytes, request: Request, remarks: Remarks) -> Grid:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:  # zipfile never gives more than the declared sizes
            size = sum(member.file_size for member in archive.infolist())
        if size > limits.MOST_WORKBOOK_BYTES:
            raise InputError(
                f"{origin.name} holds more than {limits.MOST_WORKBOOK_BYTES:,} bytes when unpacked, "
                "the limit for xlsx. Save it as CSV."
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which do not matter here
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            sheet = _choose_sheet(origin.name, book.worksheets, request, remarks)
            lines, rows = _filled_rows(origin.name, sheet)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes its parsers raise
        raise InputError(f"{origin.name} is not a readable xlsx workbook ({error}). Save it as xlsx or CSV.") from None
    has_commas = any(isinstance(value, str) and _COMMA_NUMBER.search(value) for row in rows for value in row)
    texts = [[_as_text(value, has_commas) for value in row] for row in rows]
    columns = text_columns(texts, max(map(len, texts), default=0))
    return Grid(replace(origin, row_word="row"), columns, np.array(lines, dtype=np.int64), None)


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

    def merit(sheet: Any) -> tuple[int, bool, bool]:
        head = [
            [str(value) for value in row if value is not None]
            for row in sheet.iter_rows(max_row=_HEAD_ROWS, values_only=True)
        ]
        is_table = sum(len(row) > 1 for row in head) > 1
        return max(map(request.matches, head), default=0), sheet.sheet_state == "visible", is_table

    merits = [merit(sheet) for sheet in sheets]
    chosen, *alike = (sheet for sheet, found in zip(sheets, merits, strict=True) if found == max(merits))
    if alike:
        remarks.warnings.append(
            f"Only the sheet {shown(chosen.title)} of {name} was read, not {listed(sheet.title for sheet in alike)}. "
            "Choose with --sheet, or put all rows on one sheet."
        )
    else:
        remarks.notes.append(f"Read the sheet {shown(chosen.title)} of {name}. Choose another with --sheet.")
    return chosen


def _filled_rows(name: str, sheet: Any) -> tuple[list[int], list[list[Any]]]:
    lines, rows, visited, widest = [], [], 0, 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        row = list(values)
        visited += len(row) + 1
        while row and row[-1] is None:
            row.pop()
        if row:
            lines.append(line)
            rows.append(row)
            widest = max(widest, len(row))
            limits.check_shape(name, len(rows), widest)
        if max(visited, len(rows) * widest) > limits.MOST_WORKBOOK_CELLS:
            raise InputError(
                f"{name} has more than {limits.MOST_WORKBOOK_CELLS:,} cells, the limit for xlsx. Save it as CSV."
            )
    return lines, rows


def _as_text(value: Any, has_commas: bool) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        # Among numbers typed as text with decimal commas, a true 1.234 must not pass for 1234.
        return text + "0" if has_commas and _LIKE_THOUSANDS.fullmatch(text) else text
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return repr(value.total_seconds())
    return str(value).strip()
