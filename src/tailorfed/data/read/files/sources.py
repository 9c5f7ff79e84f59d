"""Opens a file, a folder or DataFrames as one raw table. Every way into the package reads tables through here."""

from __future__ import annotations

import io
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tailorfed.data import limits
from tailorfed.data.read.files.arff import read_arff
from tailorfed.data.read.files.cells import as_text
from tailorfed.data.read.files.client_frames import read_frames
from tailorfed.data.read.files.decoding import open_text
from tailorfed.data.read.files.delimited import read_delimited
from tailorfed.data.read.files.folders import read_folder
from tailorfed.data.read.files.formats import format_of, split_name, unpacked_copy
from tailorfed.data.read.files.layout import find_table
from tailorfed.data.read.files.pieces import Pieces, gathered
from tailorfed.data.read.files.raw import Origin, RawTable, Request
from tailorfed.data.read.files.typed import read_frame, read_parquet
from tailorfed.data.read.files.workbook import read_workbook
from tailorfed.data.read.remarks import Remarks

TableSource = Path | pd.DataFrame | Mapping[Any, pd.DataFrame]


@dataclass(frozen=True)
class OpenedSource:
    """A source whose cells are split, but not yet parsed.

    Attributes:
        table: All rows. If the request was streaming, only the first row of each file.
        pieces: All rows on disk, if the request was streaming.
        headers: The columns of each file of a folder, by the file's name.
    """

    table: RawTable
    pieces: Pieces | None
    headers: dict[str, list[str]]


def open_source(source: TableSource, request: Request, remarks: Remarks) -> OpenedSource:
    """Reads the source's cells, and renames its columns as the request says.

    Examples:
        >>> _ = Path("visits.csv").write_text("Visits in May\\n\\nsite;age\\nbern;61\\n")
        >>> table = open_source(Path("visits.csv"), Request(wanted=("site",)), Remarks()).table
        >>> table.columns["age"].to_pylist(), table.where(0)
        (['61'], 'visits.csv, line 4')
    """
    if isinstance(source, Mapping):
        table, headers = read_frames(source, request)
        return OpenedSource(table, None, headers)
    unused_renames = set() if request.predicting else set(request.renames)

    def renamed(piece: RawTable) -> RawTable:
        unused_renames.difference_update(old for old in request.renames if piece.find(old))
        return piece.renamed(request)

    if isinstance(source, pd.DataFrame):
        opened = OpenedSource(renamed(read_frame(source, request)), None, {})
    else:
        opened = _open_path(Path(source), request, remarks, renamed)
    for old in sorted(unused_renames):
        opened.table.require(old, "--rename")
    return opened


def _open_path(path: Path, request: Request, remarks: Remarks, renamed: Callable[[RawTable], RawTable]) -> OpenedSource:
    stored = Pieces() if request.streaming else None
    columns_of_file = {}

    def read_file(file: Path, remarks: Remarks) -> RawTable:
        pieces = map(renamed, _read_file(file, request, remarks))
        if stored is None:
            (table,) = pieces
        else:
            table = _store(pieces, stored)
        columns_of_file[table.name] = list(table.columns)
        return table

    headers = {}
    if path.is_dir():
        table = read_folder(path, request, remarks, read_file)
        headers = {origin.name: [*columns_of_file[origin.name], *dict(origin.keys)] for origin in table.origins}
    else:
        table = read_file(path, remarks)
    pieces = None
    if stored is not None:
        pieces = Pieces(piece.with_lines(request) for piece in gathered(_with_columns_of(table, stored)))
    return OpenedSource(table.with_lines(request), pieces, headers)


def _read_file(path: Path, request: Request, remarks: Remarks) -> Iterator[RawTable]:
    """Yields a file's table: whole, or in pieces if the request is streaming."""
    origin = Origin(str(path), unicodedata.normalize("NFC", split_name(path)[0]))
    with unpacked_copy(path, on_disk=request.streaming) as file:
        format = format_of(path, file)
        if format == "parquet":
            yield from read_parquet(origin, file, request)
        elif format == "workbook":
            limits.check_unpacked(origin.name, file.seek(0, io.SEEK_END))
            yield read_workbook(origin, file, request, remarks)
        elif format == "arff":
            yield from read_arff(origin, open_text(origin.name, file, request, remarks), request, remarks)
        else:
            grids = read_delimited(origin, open_text(origin.name, file, request, remarks), request, remarks)
            yield from find_table(grids, request, remarks)


def _store(pieces: Iterable[RawTable], stored: Pieces) -> RawTable:
    """Adds a file's pieces to those on disk, and returns its first row."""
    first = None
    for piece in pieces:
        stored.add(piece)
        if first is None or not len(first):
            first = piece.keep(np.arange(len(piece)) == 0)
        # A column without a header is there only in the pieces in which it has values.
        more = {name: pa.nulls(len(first), pa.string()) for name in piece.columns if name not in first.columns}
        first = replace(first, columns=first.columns | more)
    assert first is not None
    return first


def _with_columns_of(first_rows: RawTable, pieces: Iterable[RawTable]) -> Iterator[RawTable]:
    """Gives all pieces the same columns. The files of a folder may order, spell and type them differently."""
    file_numbers = {origin.name: number for number, origin in enumerate(first_rows.origins)}
    for piece in pieces:
        number = file_numbers.get(piece.name)
        if number is None:  # The file was skipped.
            continue
        piece = piece.with_keys(first_rows.origins[number].keys)
        columns = {}
        for name, model in first_rows.columns.items():
            found = piece.find(name)
            column = pa.nulls(len(piece)) if found is None else piece.columns[found]
            columns[name] = column if column.type == model.type else as_text(column, name, piece.name)
        yield replace(first_rows, columns=columns, origin_of=np.full(len(piece), number), lines=piece.lines)
