"""What openpyxl does not tell of a sheet that it reads row by row: merged cells, and formulas without a value."""

from __future__ import annotations

import re
import zipfile
from dataclasses import dataclass, field
from typing import Any

_CALCULATE_ON_LOAD = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_FORMULA_OR_MERGE = re.compile(rb"<(?:\w+:)?(?:f|mergeCell)[ >/]")


@dataclass(frozen=True)
class SheetMarks:
    """Rows and columns count from 1."""

    merged: list[tuple[int, int, int, int]] = field(default_factory=list)  # left, top, right and bottom
    unsaved: list[tuple[int, int]] = field(default_factory=list)  # row and column


def read_marks(archive: zipfile.ZipFile, sheet: Any) -> SheetMarks:
    from openpyxl.utils import coordinate_to_tuple, range_boundaries
    from openpyxl.xml.functions import iterparse

    marks = SheetMarks()
    part = sheet._worksheet_path
    if not _FORMULA_OR_MERGE.search(archive.read(part)):
        return marks
    zeros = []
    has_results = False
    for _, element in iterparse(archive.open(part)):
        tag = element.tag.rpartition("}")[2]
        if tag == "mergeCell":
            marks.merged.append(range_boundaries(element.get("ref")))
        elif tag == "row":
            element.clear()
        elif tag == "c" and element.get("r") and element.find("{*}f") is not None:
            value = element.findtext("{*}v")
            place = coordinate_to_tuple(element.get("r"))
            if value == "0":
                zeros.append(place)
            elif value or element.get("t") in ("str", "inlineStr"):  # a formula may give empty text
                has_results = True
            else:
                marks.unsaved.append(place)
    # XlsxWriter saves 0 for every formula, and asks whoever opens the file to calculate them.
    workbook = next((archive.read(name) for name in archive.namelist() if name.endswith("/workbook.xml")), b"")
    if not has_results and _CALCULATE_ON_LOAD.search(workbook):
        marks.unsaved.extend(zeros)
    return marks
