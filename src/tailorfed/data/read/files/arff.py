"""Weka's ARFF. Declared types are ignored, as published files often have them wrong or not at all."""

from __future__ import annotations

import re
from dataclasses import replace

from tailorfed.data.read.files.delimited import split_cells
from tailorfed.data.read.files.raw import Grid, Origin
from tailorfed.errors import InputError

_DATA = re.compile(r"(?im)^[ \t]*@data\b.*$")
_ATTRIBUTE = re.compile(r"""(?im)^[ \t]*@attribute[ \t]+(?:"([^"\n]*)"|'([^'\n]*)'|([^\s{]+))""")


def read_arff(origin: Origin, text: str) -> tuple[Grid, tuple[str, ...]]:
    """The rows after `@data`, and the attributes' names."""
    data = _DATA.search(text)
    names = tuple("".join(spellings) for spellings in _ATTRIBUTE.findall(text[: data.start()])) if data else ()
    if not data or not names:
        raise InputError(f"{origin.name} lacks its @attribute or @data lines. If it is a CSV file, name it .csv.")
    body = re.sub(r"(?m)^[ \t]*%.*$", "", text[data.end() :]).rstrip()
    if body.lstrip().startswith("{"):
        raise InputError(f"{origin.name} is sparse ARFF, which is not read. Save it as dense ARFF or as CSV.")
    quote = "'" if re.search(r"(?m)(?:^|,) *'", body) else '"'
    delimiter = "\t" if "\t" in body and "," not in body else ","
    grid = split_cells(replace(origin, delimiter=delimiter), body, quote=quote, escape="\\" if "\\" in body else None)
    return replace(grid, lines=grid.lines + text.count("\n", 0, data.end())), names
