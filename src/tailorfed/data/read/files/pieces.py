"""A raw table of any length, kept on disk and handled a piece at a time."""

from __future__ import annotations

import io
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorfed.data.read.files import limits
from tailorfed.data.read.files.formats import format_of, unpacked_blocks
from tailorfed.data.read.files.last_line import unfinished_bytes
from tailorfed.data.read.files.raw import RawTable, Request
from tailorfed.data.read.files.sources import open_path, origin_of, read_content
from tailorfed.data.read.files.text_pieces import text_pieces
from tailorfed.data.read.files.typed import parquet_pieces
from tailorfed.data.read.parsing.cells import as_text
from tailorfed.data.read.tables.table import Remarks

PIECE_BYTES = 1 << 19
_BYTES_A_CELL = 8


class Pieces:
    """In a temporary file, which not even a killed process leaves behind."""

    def __init__(self, pieces: Iterable[RawTable] = ()) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as this does)
        weakref.finalize(self, self._file.close)
        self._kept: list[tuple[RawTable, int, int]] = []  # each without its rows, and where those are
        self.rows = 0
        for piece in pieces:
            self.add(piece)

    def add(self, piece: RawTable) -> None:
        arrays = [*piece.columns.values(), pa.array(piece.origin_of), pa.array(piece.lines)]
        batch = pa.record_batch(arrays, [*piece.columns, "", ""])
        packed = pa.BufferOutputStream()
        with pa.ipc.new_stream(packed, batch.schema) as writer:
            writer.write(batch)
        bare = replace(piece, columns={}, origin_of=np.zeros(0, np.int64), lines=np.zeros(0, np.int64))
        self._kept.append((bare, self._file.seek(0, io.SEEK_END), self._file.write(packed.getvalue())))
        self.rows += len(piece)

    def __iter__(self) -> Iterator[RawTable]:
        for bare, start, size in self._kept:
            self._file.seek(start)
            batch = pa.ipc.open_stream(self._file.read(size)).read_next_batch()
            *columns, origins, lines = batch.columns
            named = dict(zip(batch.schema.names, columns, strict=False))
            yield replace(bare, columns=named, origin_of=np.array(origins), lines=np.array(lines))

    def take(self, rows: np.ndarray) -> RawTable:
        """Each of them once, in the table's order."""
        parts: list[RawTable] = []
        done = 0
        for piece in self:
            if (is_wanted := np.isin(done + np.arange(len(piece)), rows)).any() or not parts:
                parts.append(piece.keep(is_wanted))
            done += len(piece)
        return _joined(parts)

    def sample(self, size: int, variety: Mapping[str, int]) -> np.ndarray:
        """So many rows at random. More show the rare values of a column, twice each, until it has its `variety`."""
        if self.rows <= size:
            return np.arange(self.rows)
        drawn = np.random.default_rng(0).choice(self.rows, size, replace=False)
        first = self.take(drawn)
        more = []
        done = 0
        shown = {name: Counter(_texts(first, name).to_pylist()) for name in variety}
        for piece in self:
            is_spare = ~np.isin(done + np.arange(len(piece)), drawn)
            for name, counts in shown.items():
                if len(counts) > variety[name]:
                    continue
                texts = _texts(piece, name)
                common = [text for text, count in counts.items() if count > 1]
                is_common = pc.is_in(texts, pa.array(common, pa.string())).to_numpy(zero_copy_only=False)
                rows = np.flatnonzero(is_spare & ~is_common)
                for row, text in zip(rows.tolist(), texts.take(rows).to_pylist(), strict=True):
                    if counts[text] < 2 and len(counts) <= variety[name]:
                        counts[text] += 1
                        more.append(done + row)
            done += len(piece)
        return np.union1d(drawn, np.array(more, np.int64))


def _texts(piece: RawTable, name: str) -> pa.Array:
    return as_text(piece.columns[name], name, piece.name)


def open_pieces(
    source: Path, request: Request, remarks: Remarks, *, is_growing: bool = False
) -> tuple[RawTable, Pieces]:
    """The first row of each file, and the pieces."""
    kept = Pieces()

    def first_row(path: Path, request: Request, remarks: Remarks) -> RawTable:
        first = None
        for piece in _file_pieces(path, request, remarks, is_growing):
            kept.add(piece)
            if first is None or not len(first):
                first = piece.keep(np.arange(len(piece)) == 0)
            # A column without a header is there only in the pieces in which it has values.
            more = {name: pa.nulls(len(first), pa.string()) for name in piece.columns if name not in first.columns}
            first = replace(first, columns=first.columns | more)
        assert first is not None
        return first

    top = open_path(source, request, remarks, first_row)
    pieces = Pieces(piece.with_lines(request) for piece in _gathered(_with_columns_of(top, kept)))
    return top.with_lines(request), pieces


def _file_pieces(path: Path, request: Request, remarks: Remarks, is_growing: bool) -> Iterator[RawTable]:
    # A copy, as the bytes are gone through several times, and rows may be appended meanwhile.
    with tempfile.SpooledTemporaryFile(PIECE_BYTES) as copy:
        start = end = b""
        for block in unpacked_blocks(path):
            start = start or block[:8]
            end = (end + block[-8:])[-8:]
            copy.write(block)
        format = format_of(path, start, end)
        size = copy.tell()
        if format in ("delimited", "arff") and (waiting := unfinished_bytes(copy, request, is_growing=is_growing)):
            remarks.notes.append(f"The last line of {path} may be half written, and waits until it has a line end.")
            copy.truncate(size := size - waiting)
        copy.seek(0)
        if size and format == "parquet":
            yield from parquet_pieces(origin_of(path), copy, PIECE_BYTES // _BYTES_A_CELL)
        elif size > PIECE_BYTES and format == "delimited":
            yield from text_pieces(origin_of(path), copy, PIECE_BYTES, request, remarks)
        else:
            limits.check_unpacked(str(path), size)
            yield read_content(path, copy.read(), request, remarks)


def _with_columns_of(top: RawTable, pieces: Iterable[RawTable]) -> Iterator[RawTable]:
    """The files of a folder may order, spell and type them differently."""
    files = {origin.name: number for number, origin in enumerate(top.origins)}
    for piece in pieces:
        if piece.name not in files:  # it was skipped
            continue
        piece = piece.with_keys(top.origins[files[piece.name]].keys)
        columns = {}
        for name, model in top.columns.items():
            column = piece.columns[found] if (found := piece.find(name)) is not None else pa.nulls(len(piece))
            columns[name] = column if column.type == model.type else as_text(column, name, piece.name)
        yield replace(top, columns=columns, origin_of=np.full(len(piece), files[piece.name]), lines=piece.lines)


def _gathered(pieces: Iterable[RawTable]) -> Iterator[RawTable]:
    """Small files are read faster together."""
    parts = []
    size = 0
    for piece in pieces:
        parts.append(piece)
        size += sum(column.nbytes for column in piece.columns.values())
        if size >= PIECE_BYTES // 2:
            yield _joined(parts)
            parts = []
            size = 0
    if parts:
        yield _joined(parts)


def _joined(parts: Sequence[RawTable]) -> RawTable:
    return replace(
        parts[0],
        columns={name: pa.concat_arrays([part.columns[name] for part in parts]) for name in parts[0].columns},
        origin_of=np.concatenate([part.origin_of for part in parts]),
        lines=np.concatenate([part.lines for part in parts]),
    )
