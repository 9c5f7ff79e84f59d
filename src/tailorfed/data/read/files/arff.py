"""Reads Weka's ARFF as CSV below a header of its own.

Declared types are ignored. Published files often have them wrong, which is why SciPy's reader refuses those files.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from tailorfed.data.read.files.decoding import TextFile
from tailorfed.data.read.files.delimited import Dialect, split_lines
from tailorfed.data.read.files.layout import find_table
from tailorfed.data.read.files.raw import Origin, RawTable, Request
from tailorfed.data.read.remarks import Remarks
from tailorfed.errors import InputError

_DATA = re.compile(r"(?i)\s*@data\b")
_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+(?:"([^"\n]*)"|'([^'\n]*)'|([^\s{]+))""")
_SINGLE_QUOTED = re.compile(r"(?:^|,) *'")


def read_arff(origin: Origin, text: TextFile, request: Request, remarks: Remarks) -> Iterator[RawTable]:
    """Yields the rows after `@data`, under the names of the attributes."""
    names = []
    header_lines = 0
    for number, line in enumerate(text.lines(), 1):
        if attribute := _ATTRIBUTE.match(line):
            names.append("".join(attribute.groups("")))
        elif _DATA.match(line):
            header_lines = number
            break
    if not header_lines or not names:
        raise InputError(f"{origin.name} lacks its @attribute or @data lines. If it is a CSV file, name it .csv.")

    def data_lines() -> Iterator[str]:
        for number, line in enumerate(text.lines(), 1):
            yield "\n" if number <= header_lines or line.lstrip().startswith("%") else line

    first_row = next(filter(str.strip, data_lines()), "")
    if first_row.lstrip().startswith("{"):
        raise InputError(f"{origin.name} is sparse ARFF, which is not read. Save it as dense ARFF or as CSV.")
    delimiter = "\t" if "\t" in first_row and "," not in first_row else ","
    quote = "'" if any("'" in line and _SINGLE_QUOTED.search(line) for line in data_lines()) else '"'
    if request.predicting or not request.layouts:
        request = replace(request, layouts=(tuple(names),), predicting=False)
    grids = split_lines(origin, data_lines(), Dialect(delimiter, quote, escape="\\"), request, remarks)
    yield from find_table(grids, request, remarks)
