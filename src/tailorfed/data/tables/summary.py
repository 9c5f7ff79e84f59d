"""What clients tell of their training rows: counts and moments per group of like values, and never the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from tailorfed.data.tables.encoder import days_since_1970
from tailorfed.data.tables.spelling import category_key, count_words
from tailorfed.data.tables.table import Kind, Table

MISSING_BIN = np.iinfo(np.int32).min
PROSE_WORDS = 2.5  # a value's mean number of words, from which a column may be free text
_BINS_AN_OCTAVE = 16
_ZERO_EXPONENT = 1100  # below that of any float64, so that bins are in the order of their values


@dataclass(frozen=True)
class Groups:
    """Groups of rows with the same key and class. x is the column, and y the target of a regression."""

    key: np.ndarray  # a number's bin, or a category ("" for missing)
    label: np.ndarray  # the class; 0 in regression
    count: np.ndarray
    x_mean: np.ndarray
    y_mean: np.ndarray
    xx: np.ndarray  # sums of products of deviations from the group's means, which keeps them exact
    yy: np.ndarray
    xy: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[Groups]) -> Groups:
        return cls(*(np.concatenate([getattr(part, item.name) for part in parts]) for item in fields(cls)))

    def select(self, which: np.ndarray) -> Groups:
        return Groups(*(getattr(self, item.name)[which] for item in fields(self)))

    def pool(self, by: np.ndarray) -> Groups:
        """One group for each value of `by`, with the key and label of a member (Chan's update)."""
        place, distinct = pd.factorize(by)
        member = np.zeros(len(distinct), dtype=np.int64)
        member[place] = np.arange(len(place))

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(place, values, len(distinct))

        count = total(self.count)
        # Measured from a member, a constant comes out exactly, and a large offset costs no precision.
        x_mean, y_mean = (
            mean[member] + total(self.count * (mean - mean[member][place])) / count
            for mean in (self.x_mean, self.y_mean)
        )
        dx, dy = self.x_mean - x_mean[place], self.y_mean - y_mean[place]
        xx, yy, xy = (
            total(own + self.count * d) for own, d in ((self.xx, dx * dx), (self.yy, dy * dy), (self.xy, dx * dy))
        )
        return Groups(self.key[member], self.label[member], count, x_mean, y_mean, xx, yy, xy)

    def whole(self) -> Groups:
        return self.pool(np.zeros(len(self.key), dtype=np.int64))


@dataclass(frozen=True)
class Tallies:
    """Counts within clients, which add up across them. All but `missing` are of the rows that have a value."""

    rows: int = 0
    missing: int = 0
    clients: int = 0
    repeats: int = 0  # rows whose value an earlier row of their client has
    rises: int = 0  # rows whose value is above that of their client's row before
    fractions: int = 0  # numbers that are not whole; dates with a time of day
    words: int = 0
    withheld: int = 0  # distinct texts of clients whose column is plainly prose, which are not sent


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    kind: Kind
    tallies: Tallies
    groups: Groups


@dataclass(frozen=True)
class Summary:
    """Of one client, or of several side by side; no group mixes clients."""

    rows: int
    columns: tuple[ColumnSummary, ...]

    def to_json(self) -> dict[str, Any]:
        columns = [
            {
                "name": column.name,
                "kind": column.kind,
                "tallies": vars(column.tallies),
                "groups": {name: values.tolist() for name, values in vars(column.groups).items()},
            }
            for column in self.columns
        ]
        return {"rows": self.rows, "columns": columns}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Summary:
        def column(name: str, kind: Kind, tallies: dict[str, int], groups: dict[str, list[Any]]) -> ColumnSummary:
            types = {"key": np.int64 if kind in ("number", "date") else object, "label": np.int64}
            arrays = {part: np.array(values, dtype=types.get(part, np.float64)) for part, values in groups.items()}
            return ColumnSummary(name, kind, Tallies(**tallies), Groups(**arrays))

        return cls(stored["rows"], tuple(column(**entry) for entry in stored["columns"]))


@dataclass(frozen=True)
class _Rows:
    client: np.ndarray
    label: np.ndarray
    y: np.ndarray


def summarize(table: Table, train_rows: Sequence[np.ndarray]) -> Summary:
    """Summarize each client's rows on their own. All are done in one pass, as there may be very many."""
    client = np.repeat(np.arange(len(train_rows)), [len(rows) for rows in train_rows])
    places = np.concatenate([np.zeros(0), *train_rows]).astype(np.int64)
    places = np.sort(client * len(table.target) + places) % len(table.target)  # each client's rows in file order
    target, zeros = table.target[places], np.zeros(len(places), dtype=np.int64)
    rows = _Rows(client, zeros, target) if table.task == "regression" else _Rows(client, target, zeros.astype(float))

    columns = []
    for name, column in table.features.items():
        name = str(name)
        if pd.api.types.is_datetime64_any_dtype(column):
            columns.append(_of_numbers(name, "date", days_since_1970(column)[places], rows))
        elif pd.api.types.is_numeric_dtype(column):
            columns.append(_of_numbers(name, "number", column.to_numpy(dtype=np.float64)[places], rows))
        else:
            columns.append(_of_words(name, table.forced.get(name), column.iloc[places], rows))
    return Summary(len(places), tuple(columns))


def _of_numbers(name: str, kind: Kind, values: np.ndarray, rows: _Rows) -> ColumnSummary:
    present = ~np.isnan(values)
    x = np.where(present, values, 0.0)
    fraction, exponent = np.frexp(np.abs(x))
    bins = np.sign(x) * ((exponent + _ZERO_EXPONENT) * _BINS_AN_OCTAVE + (2 * fraction - 1) * _BINS_AN_OCTAVE // 1)
    bins = np.where(present, bins, MISSING_BIN).astype(np.int64)

    values, client = values[present], rows.client[present]
    tallies = Tallies(
        rows=len(values),
        missing=len(present) - len(values),
        clients=len(pd.unique(client)),
        repeats=len(values) - len(pd.unique(client * len(values) + pd.factorize(values)[0])),
        rises=int(((np.diff(values) > 0) & (np.diff(client) == 0)).sum()),
        fractions=int((values != np.floor(values)).sum()),
    )
    return ColumnSummary(name, kind, tallies, _grouped(bins, pd.factorize(bins)[0], x, rows))


def _of_words(name: str, forced: Kind | None, column: pd.Series, rows: _Rows) -> ColumnSummary:
    spelling_of, spellings = pd.factorize(column)
    texts = [str(text) for text in spellings]
    key_of, keys = pd.factorize(np.array([*map(category_key, texts), ""], dtype=object))
    codes, present = key_of[spelling_of], spelling_of >= 0
    words = np.array([*map(count_words, texts), 0])[spelling_of]

    clients = int(rows.client.max(initial=-1)) + 1
    pairs = pd.unique(rows.client[present] * len(keys) + codes[present])
    distinct = np.bincount(pairs // len(keys), minlength=clients)
    sizes = np.bincount(rows.client[present], minlength=clients)
    wordy = np.bincount(rows.client, words, clients) >= PROSE_WORDS * sizes
    is_prose = (
        wordy & (distinct >= 50) & (distinct > 0.8 * sizes) if forced is None else np.full(clients, forced == "text")
    )
    tallies = Tallies(
        rows=int(present.sum()),
        missing=int((~present).sum()),
        clients=int((sizes > 0).sum()),
        repeats=int(present.sum()) - len(pairs),
        words=int(words.sum()),
        withheld=int(distinct[is_prose].sum()),
    )
    sent = ~is_prose[rows.client]
    rows = _Rows(rows.client[sent], rows.label[sent], rows.y[sent])
    groups = _grouped(keys[codes[sent]], codes[sent], np.zeros(len(rows.y)), rows)
    return ColumnSummary(name, "text" if forced == "text" else "category", tallies, groups)


def _grouped(keys: np.ndarray, codes: np.ndarray, x: np.ndarray, rows: _Rows) -> Groups:
    zeros = np.zeros(len(x))
    single_rows = Groups(keys, rows.label, zeros + 1, x, rows.y, zeros, zeros, zeros)
    return single_rows.pool(
        (rows.client * (codes.max(initial=0) + 1) + codes) * (rows.label.max(initial=0) + 1) + rows.label
    )
