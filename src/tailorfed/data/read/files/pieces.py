"""Keeps a raw table of any length on disk, to be handled a piece at a time."""

from __future__ import annotations

import io
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorfed.data import limits
from tailorfed.data.read.files.cells import as_text
from tailorfed.data.read.files.raw import RawTable


class Pieces:
    """The pieces of a table, in a temporary file that not even a killed process leaves behind."""

    def __init__(self, pieces: Iterable[RawTable] = ()) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as this does)
        weakref.finalize(self, self._file.close)
        self._kept: list[tuple[RawTable, int, int]] = []  # Each piece without its rows, and where those are.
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
        """Returns each of these rows once, in the table's order."""
        parts: list[RawTable] = []
        done = 0
        for piece in self:
            if (is_wanted := np.isin(done + np.arange(len(piece)), rows)).any() or not parts:
                parts.append(piece.keep(is_wanted))
            done += len(piece)
        return _joined(parts)

    def sample(self, size: int, variety: Mapping[str, int]) -> np.ndarray:
        """Draws `size` rows at random, and adds rows with rare values.

        Each rare value of a column is added twice, until the sample has as many values of it as `variety` says.
        """
        if self.rows <= size:
            return np.arange(self.rows)
        drawn = np.random.default_rng(0).choice(self.rows, size, replace=False)
        first = self.take(drawn)
        more = []
        done = 0
        seen = {name: Counter(_texts(first, name).to_pylist()) for name in variety}
        for piece in self:
            is_spare = ~np.isin(done + np.arange(len(piece)), drawn)
            for name, counts in seen.items():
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


def gathered(pieces: Iterable[RawTable]) -> Iterator[RawTable]:
    """Joins small pieces that have the same columns, because they are parsed faster together."""
    parts = []
    cells = 0
    for piece in pieces:
        parts.append(piece)
        cells += len(piece) * len(piece.columns)
        if cells >= limits.PIECE_CELLS // 2:
            yield _joined(parts)
            parts = []
            cells = 0
    if parts:
        yield _joined(parts)


def _joined(parts: Sequence[RawTable]) -> RawTable:
    return replace(
        parts[0],
        columns={name: pa.concat_arrays([part.columns[name] for part in parts]) for name in parts[0].columns},
        origin_of=np.concatenate([part.origin_of for part in parts]),
        lines=np.concatenate([part.lines for part in parts]),
    )
