"""Looks up in a sheet's XML what python-calamine does not report."""

from __future__ import annotations

import datetime
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

# A cell that has only a style holds no further tag.
_FILLED_COLUMN = re.compile(rb' r="([A-Z]+)\d+"[^>/]*>\s*<[^/]')
_LAST_FILLED_ROW = re.compile(rb'(?s).* r="[A-Z]+(\d+)"[^>/]*>\s*<[^/]')
_FROM_ROW_100 = re.compile(rb'(?s)<(?:\w+:)?row\b[^>]*\br="\d{3,}".*(?=</(?:\w+:)?sheetData>)')
_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ >/]")
_TRUE = ("1", "true")


class XmlCell(NamedTuple):
    """A cell as it is saved. Rows and columns count from 0."""

    reference: str
    row: int
    column: int
    value: str
    is_text: bool
    is_formula: bool


class SheetXml:
    """The XML of the sheet that has this title."""

    def __init__(self, archive: zipfile.ZipFile, title: str) -> None:
        self._book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        sheet = next(sheet for sheet in self._book.iterfind(".//{*}sheet") if sheet.get("name") == title)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
        self._archive = archive
        self._path = posixpath.join("xl", target).lstrip("/")
        self._content = archive.read(self._path)

    def shortened_workbook(self) -> io.BytesIO:
        """Returns a copy of the workbook in which this sheet ends before row 100. calamine loads only whole sheets."""
        head = _FROM_ROW_100.sub(b"", self._content, count=1)
        copy = io.BytesIO()
        with zipfile.ZipFile(copy, "w") as shortened:
            for path in self._archive.namelist():
                shortened.writestr(path, head if path == self._path else self._archive.read(path))
        copy.seek(0)
        return copy

    def extent(self) -> tuple[int, int]:
        """Returns the rows and columns up to the last value. The size that a sheet declares is often wrong."""
        last_row = _LAST_FILLED_ROW.match(self._content)
        if last_row is None:
            return 0, 0
        columns = {_column_number(letters.decode()) for letters in set(_FILLED_COLUMN.findall(self._content))}
        return int(last_row[1]), max(columns) + 1

    def unsaved_formulas(self) -> list[XmlCell]:
        """Returns the formulas that were never calculated. calamine gives them as empty cells or as 0."""
        if not _FORMULA_TAG.search(self._content):
            return []
        formulas = [cell for cell in self._cells() if cell.is_formula]
        unsaved = [cell for cell in formulas if not cell.value and not cell.is_text]
        zeros = [cell for cell in formulas if cell.value == "0"]
        # XlsxWriter saves 0 for every formula, and asks whoever opens the file to calculate them.
        if len(unsaved) + len(zeros) == len(formulas) and self._is_set("calcPr", "fullCalcOnLoad"):
            return formulas
        return unsaved

    def dates_before_1900(self) -> Iterator[tuple[XmlCell, datetime.datetime]]:
        """Yields each negative number as a date. calamine gives such a date only as its time of day."""
        epoch = (
            datetime.datetime(1904, 1, 1) if self._is_set("workbookPr", "date1904") else datetime.datetime(1899, 12, 30)
        )
        earliest = (datetime.datetime.min - epoch).days
        for cell in self._cells():
            if cell.value.startswith("-") and not cell.is_text and earliest <= float(cell.value):
                yield cell, epoch + datetime.timedelta(seconds=round(float(cell.value) * 86_400))

    def _is_set(self, tag: str, attribute: str) -> bool:
        return any(element.get(attribute) in _TRUE for element in self._book.iterfind(f"{{*}}{tag}"))

    def _cells(self) -> Iterator[XmlCell]:
        for _, element in ElementTree.iterparse(io.BytesIO(self._content)):
            tag = element.tag.rpartition("}")[2]
            if tag == "row":
                element.clear()
            elif tag == "c" and (reference := element.get("r")):
                letters = reference.rstrip("0123456789")
                yield XmlCell(
                    reference,
                    row=int(reference[len(letters) :]) - 1,
                    column=_column_number(letters),
                    value=element.findtext("{*}v") or "",
                    is_text=element.get("t") in ("str", "inlineStr"),
                    is_formula=element.find("{*}f") is not None,
                )


def _column_number(letters: str) -> int:
    """Returns 0 for A, 25 for Z and 26 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1
