"""Keeps a stream's parsed rows on disk, where any of them can be fetched by its number."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from tailorfed.data.options import DataOptions
from tailorfed.data.owners import natural_key
from tailorfed.data.phrases import shown
from tailorfed.data.read.files.pieces import Pieces
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.table_reader import TableReader
from tailorfed.data.read.tables.roles import sortable
from tailorfed.data.read.tables.target import check_finite, compare
from tailorfed.data.streams.cyclic_time import ROWS_LOOKED_AT, cycle_warnings
from tailorfed.data.streams.scratch import Scratch
from tailorfed.errors import InputError

_ONLY_CLIENT = "0"


class RowStore:
    """The rows of a streaming `TableReader`, numbered in the table's order.

    Attributes:
        clients: Their names in natural order. A table that names no clients has one.
    """

    def __init__(self, reader: TableReader, options: DataOptions, remarks: Remarks) -> None:
        assert isinstance(reader.pieces, Pieces)
        self._reader = reader
        self._pieces = reader.pieces
        self.clients = tuple(sorted(set(reader.client_of.values()), key=natural_key)) or (_ONLY_CLIENT,)
        features = reader.roles.features
        self._word_columns = [name for name in features if reader.kinds[name] not in ("number", "date")]
        self._number_columns = [name for name in features if reader.kinds[name] in ("number", "date")]
        for piece in self._pieces:  # A value near the end may settle how one at the start is read.
            reader.columns_of(piece, Remarks()).observe(reader.kinds)
        self._rows = Scratch("CREATE TABLE rows (client INTEGER, time REAL, label, numbers BLOB, words TEXT)")
        for piece in self._pieces:
            self._add(reader.columns_of(piece, remarks))
        remarks.warnings += cycle_warnings(options.time, *next(self.arrivals()))

    def __len__(self) -> int:
        return self._pieces.rows

    def excerpt(self, also: Iterable[int] = ()) -> RawTable:
        """Returns rows that show every class and the target's range, and the rows numbered `also`."""
        ends = [self._rows.ask(f"SELECT rowid - 1, {end}(label) FROM rows")[0][0] for end in ("min", "max")]
        return self._pieces.take(np.array([*self._reader.sampled, *ends, *also]))

    def label_counts(self) -> dict[Any, int]:
        """Counts the rows of each label, spelled as `take` gives it."""
        return dict(self._rows.ask("SELECT label, count(*) FROM rows GROUP BY label"))

    def arrivals(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the rows' indices in `clients` and their times, a batch at a time."""
        for start in range(0, len(self), ROWS_LOOKED_AT):
            query = "SELECT client, time FROM rows WHERE rowid > ? ORDER BY rowid LIMIT ?"
            clients, times = np.array(self._rows.ask(query, start, ROWS_LOOKED_AT)).T
            yield clients.astype(np.int64), times

    def take(self, rows: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        """Returns the rows' features, and their target as numbers or as it is written. A comparison gives 0 and 1."""
        found = self._rows.ask(
            "SELECT label, numbers, words FROM json_each(?) AS asked CROSS JOIN rows ON rows.rowid = asked.value + 1 "
            "ORDER BY asked.key",
            json.dumps(rows.tolist()),
        )
        labels, packed, words = zip(*found, strict=True)
        numbers = np.frombuffer(b"".join(packed), np.float64).reshape(len(rows), -1).T.copy()
        columns: dict[str, Any] = {}
        for name, values in zip(self._number_columns, numbers, strict=True):
            columns[name] = values.view("datetime64[us]") if self._reader.kinds[name] == "date" else values
        for name, texts in zip(self._word_columns, zip(*map(json.loads, words), strict=True), strict=True):
            columns[name] = pd.Series(texts, dtype=object)
        features = pd.DataFrame({name: columns[name] for name in self._reader.roles.features})
        return features, np.array(labels, object if isinstance(labels[0], str) else np.float64)

    def _add(self, columns: ColumnReader) -> None:
        raw = columns.raw
        roles = self._reader.roles
        target_spec = roles.target_spec
        values = columns.read(self._reader.kinds)
        labels = values[target_spec.column]
        label_numbers = labels if self._reader.kinds[target_spec.column] == "number" else None
        check_finite(raw, target_spec, label_numbers)
        if target_spec.comparison:
            labels = compare(columns, target_spec, label_numbers).astype(np.float64)
        assert roles.time
        times = sortable(values[roles.time])
        if np.isnan(times).any():
            raise InputError(
                f"{raw.where(np.argmax(np.isnan(times)))}: the time {shown(roles.time)} is no finite number. "
                "Correct it, or empty the cell."
            )
        numbers = np.zeros((len(raw), len(self._number_columns)))
        for place, name in enumerate(self._number_columns):
            numbers[:, place] = values[name].view(np.float64)  # Dates keep their bits.
        texts = [np.where(values[name].isna(), None, values[name].astype(object)) for name in self._word_columns]
        words = map(json.dumps, zip(*texts, strict=True)) if texts else ["[]"] * len(raw)
        names = self._reader.clients_of(raw)
        clients = np.zeros(len(raw), np.int64) if names is None else pd.Index(self.clients).get_indexer(pd.Index(names))
        rows = zip(clients.tolist(), times.tolist(), labels.tolist(), map(bytes, numbers), words, strict=True)
        self._rows.add("rows", 5, rows)
