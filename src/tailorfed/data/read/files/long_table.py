"""A table of any length, parsed onto disk. What its columns hold is judged from a sample of its rows."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from tailorfed.data.encode.table_encoder import Reading
from tailorfed.data.options import DataOptions
from tailorfed.data.owners import number_names
from tailorfed.data.phrases import shown
from tailorfed.data.read.files import limits
from tailorfed.data.read.files.pieces import Pieces
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.tables import reader as read
from tailorfed.data.read.tables.roles import client_texts, commonest_spellings
from tailorfed.data.read.tables.table import Kind, Remarks
from tailorfed.data.read.tables.target import check_finite, compare
from tailorfed.data.scratch import Scratch
from tailorfed.data.streams.cyclic_time import ROWS_LOOKED_AT, cycle_warnings
from tailorfed.errors import InputError
from tailorfed.tasks import find_task

SAMPLE_CELLS = 100_000
FEWEST_SAMPLED = 2_000
_VARIETY, _TARGET_VARIETY = 32, 4 * limits.MOST_CLASSES  # a class may have several spellings
_ROWS_AT_ONCE = ROWS_LOOKED_AT
_ONLY_CLIENT = "0"


class LongTable:
    """The rows that have a target, a client and a time, numbered in the table's order.

    Attributes:
        clients: In natural order. A table that names none has one.
    """

    def __init__(
        self,
        rough: Pieces,
        roles: read.Roles,
        reading: Reading,
        options: DataOptions,
        remarks: Remarks,
        kind_of: Callable[[ColumnReader, str], Kind],
    ) -> None:
        self.roles = roles
        self.reading = reading
        of_rough = _sample(rough, roles, [roles.target_spec.column, roles.time or ""])
        like = ColumnReader(rough.take(of_rough), reading, Remarks())
        self._pieces = Pieces(read.complete_pieces(rough, roles, reading, remarks, like))
        self._owner_of = self._find_clients(remarks)

        self._sampled = _sample(self._pieces, roles, [*roles.features, roles.target_spec.column, roles.time or ""])
        self._like = ColumnReader(self._pieces.take(self._sampled), reading, remarks)
        kinds = {name: roles.forced.get(name) or kind_of(self._like, name) for name in roles.features}
        self.kinds = read.with_target_and_time(self._like, roles, kinds, find_task(options.task))
        self._words = [name for name in roles.features if kinds[name] not in ("number", "date")]
        self._figures = [name for name in roles.features if kinds[name] in ("number", "date")]
        for piece in self._pieces:  # a value near the end may settle one at the start
            ColumnReader(piece, reading, Remarks(), like=self._like).observe(self.kinds)
        self._rows = Scratch("CREATE TABLE rows (owner INTEGER, time REAL, label, figures BLOB, words TEXT)")
        for piece in self._pieces:
            self._keep(ColumnReader(piece, reading, remarks, like=self._like))
        remarks.warnings += cycle_warnings(options.time, *next(self.arrivals()))

    def __len__(self) -> int:
        return self._pieces.rows

    def excerpt(self, also: Iterable[int] = ()) -> tuple[ColumnReader, dict[str, Any], np.ndarray | None]:
        """Rows that show every class, and the target's range; and their values, as `read_values` gives them."""
        ends = [self._rows.ask(f"SELECT rowid - 1, {end}(label) FROM rows")[0][0] for end in ("min", "max")]
        raw = self._pieces.take(np.array([*self._sampled, *ends, *also]))
        reader = ColumnReader(raw, self.reading, Remarks(), like=self._like)
        target = self.roles.target_spec.column
        values = reader.read(self.kinds)
        return reader, values, values[target] if self.kinds[target] == "number" else None

    def label_counts(self) -> dict[Any, int]:
        """By the labels as `take` gives them."""
        return dict(self._rows.ask("SELECT label, count(*) FROM rows GROUP BY label"))

    def arrivals(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows' places in `clients`, and their times."""
        for start in range(0, len(self), _ROWS_AT_ONCE):
            question = "SELECT owner, time FROM rows WHERE rowid > ? ORDER BY rowid LIMIT ?"
            owners, times = np.array(self._rows.ask(question, start, _ROWS_AT_ONCE)).T
            yield owners.astype(np.int64), times

    def take(self, rows: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        """The features, and the target as numbers or as it is written. A comparison gives 0 and 1."""
        found = self._rows.ask(
            "SELECT label, figures, words FROM json_each(?) AS asked CROSS JOIN rows ON rows.rowid = asked.value + 1 "
            "ORDER BY asked.key",
            json.dumps(rows.tolist()),
        )
        labels, figures, words = zip(*found, strict=True)
        numbers = np.frombuffer(b"".join(figures), np.float64).reshape(len(rows), -1).T.copy()
        columns: dict[str, Any] = {
            name: own.view("datetime64[us]") if self.kinds[name] == "date" else own
            for name, own in zip(self._figures, numbers, strict=True)
        }
        for name, texts in zip(self._words, zip(*map(json.loads, words), strict=True), strict=True):
            columns[name] = pd.Series(texts, dtype=object)
        features = pd.DataFrame({name: columns[name] for name in self.roles.features})
        return features, np.array(labels, object if isinstance(labels[0], str) else np.float64)

    def _find_clients(self, remarks: Remarks) -> dict[str, int]:
        """Each spelling's place in `clients`."""
        counts = count_clients(self._pieces, self.roles.client)
        names = np.array(list(counts), object)
        if self.roles.client is not None:
            names = commonest_spellings(names, np.array(list(counts.values())), remarks)
        self.clients, places = number_names(names.tolist(), np.arange(len(names)))
        return dict(zip(counts, places.tolist(), strict=True))

    def _keep(self, reader: ColumnReader) -> None:
        raw = reader.raw
        target_spec = self.roles.target_spec
        values = reader.read(self.kinds)
        numbers = values[target_spec.column] if self.kinds[target_spec.column] == "number" else None
        check_finite(raw, target_spec, numbers)
        labels = (
            compare(reader, target_spec, numbers).astype(np.float64)
            if target_spec.comparison
            else values[target_spec.column]
        )
        assert self.roles.time
        times = read.sortable(values[self.roles.time])
        for row in np.flatnonzero(np.isnan(times))[:1]:
            name = shown(self.roles.time)
            raise InputError(f"{raw.where(row)}: the time {name} is no finite number. Correct it, or empty the cell.")
        figures = np.zeros((len(raw), len(self._figures)))
        for place, name in enumerate(self._figures):
            figures[:, place] = values[name].view(np.float64)  # dates keep their bits
        texts = [np.where(values[name].isna(), None, values[name].astype(object)) for name in self._words]
        words = map(json.dumps, zip(*texts, strict=True)) if texts else ["[]"] * len(raw)
        owners = map(self._owner_of.__getitem__, client_names(raw, self.roles.client))
        self._rows.add("rows", 5, zip(owners, times.tolist(), labels.tolist(), map(bytes, figures), words, strict=True))


def count_clients(pieces: Pieces, column: str | None) -> Counter[str]:
    return Counter(name for piece in pieces for name in client_names(piece, column))


def client_names(piece: RawTable, column: str | None) -> list[str]:
    names = client_texts(piece, column)
    return [_ONLY_CLIENT] * len(piece) if names is None else names.tolist()


def _sample(pieces: Pieces, roles: read.Roles, columns: list[str]) -> np.ndarray:
    variety = dict.fromkeys(columns, _VARIETY) | {roles.target_spec.column: _TARGET_VARIETY}
    return pieces.sample(max(SAMPLE_CELLS // len(roles.features), FEWEST_SAMPLED), variety)
