"""A long text table, a piece at a time. Each is read below the file's first lines, so all are laid out alike."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO

from tailorfed.data.read.files import limits
from tailorfed.data.read.files.decoding import check_is_text, find_codec, plain
from tailorfed.data.read.files.delimited import read_delimited
from tailorfed.data.read.files.layout import find_table
from tailorfed.data.read.files.raw import Origin, RawTable, Request
from tailorfed.data.read.tables.table import Remarks

_FEWEST_RECORDS = 128  # more than a header or a footer is looked for in
_QUOTED = re.compile(r'(?:^|[,;\t| ])"(?:[^"]|"")*+("?)')
_FILLED = re.compile(r'[^\s,;|"]')


def text_pieces(origin: Origin, file: IO[bytes], size: int, request: Request, remarks: Remarks) -> Iterator[RawTable]:
    """Of about `size` characters each."""
    codec = find_codec(origin.name, file, request.encoding, remarks)
    file.seek(0)
    head = ""
    done = 0
    for records, is_last in _batches(_records(origin.name, io.TextIOWrapper(file, codec)), size):
        text = "".join(records)
        shift = done - head.count("\n")
        if not head:
            check_is_text(origin.name, text)
        grid = read_delimited(replace(origin, shift=shift), plain(head + text), request)
        grid = replace(grid, start=done + 1 if head else 0, is_cut=not is_last)
        yield find_table(grid, request, remarks)
        request = replace(request, delimiter=grid.origin.delimiter)
        head = head or "".join(next(_batches(records, 0))[0])
        done = done + text.count("\n")


def _records(name: str, text: IO[str]) -> Iterator[str]:
    """Lines, joined where a quoted cell goes on in the next."""
    record = ""
    while line := text.readline(limits.MOST_UNPACKED_BYTES + 1):
        limits.check_unpacked(name, len(line))
        marks = _QUOTED.findall('"' + line if record else line) if '"' in line or record else None
        record += line
        if not marks or marks[-1] or len(record) > limits.MOST_CELL_CHARACTERS + len(line):
            yield record
            record = ""
    yield record


def _batches(records: Iterable[str], size: int) -> Iterator[tuple[list[str], bool]]:
    """With whether each is the last. That one is never short, so it has the whole footer."""
    full: list[str] = []
    batch: list[str] = []
    characters = filled = 0
    for record in records:
        batch.append(record)
        characters = characters + len(record)
        filled = filled + bool(_FILLED.search(record))
        if characters >= size and filled >= _FEWEST_RECORDS:
            if full:
                yield full, False
            full = batch
            batch = []
            characters = 0
            filled = 0
    yield full + batch, True
