"""Rows in time order, a round at a time. Nothing about a row depends on rows that come after the warm-up and it."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tailorfed.data.dataset import Dataset, standardized
from tailorfed.data.federation import Federation, Rows
from tailorfed.data.owners import positions_within
from tailorfed.data.phrases import some_of
from tailorfed.data.schema import Schema
from tailorfed.data.table_features import TableFeatures
from tailorfed.data.tables.opening import check_kinds, opened
from tailorfed.errors import InputError

_CHECKED_AT_ONCE = 2048  # rows


class Chunk(NamedTuple):
    """Some of one client's rows, encoded."""

    x: np.ndarray
    y: np.ndarray
    times: np.ndarray

    def checksum(self, earlier: int) -> int:
        """Of these rows and those before them, however they were cut into chunks."""
        columns = [np.ascontiguousarray(values).reshape(len(self.y), -1).view(np.uint8) for values in self]
        return zlib.crc32(np.hstack(columns).tobytes(), earlier)


class Timeline:
    """Which rows come when. Clients with rows at the same time take turns, each in the order of its file."""

    def __init__(self, owners: np.ndarray, times: np.ndarray, clients: int) -> None:
        self.times, self.sizes = times, np.bincount(owners, minlength=clients)
        self._by_client, self._starts = np.lexsort((times, owners)), np.cumsum(self.sizes) - self.sizes
        is_first = np.r_[True, (np.diff(times[self._by_client]) != 0) | (np.diff(owners[self._by_client]) != 0)]
        turns = positions_within(np.cumsum(is_first))
        self._places = np.empty(len(times), np.int64)  # in the whole stream, of each entry of `_by_client`
        self._places[np.lexsort((turns, times[self._by_client]))] = np.arange(len(times))

    def rows(self, client: int, start: int, end: int) -> np.ndarray:
        return self._by_client[self._starts[client] + start : self._starts[client] + end]

    def next_time(self, done: np.ndarray) -> float:
        return float(self.times[self._by_client[(self._starts + done)[done < self.sizes]]].min())

    def cut(self, done: np.ndarray, period: int, before: float = np.inf) -> np.ndarray:
        """Each client's count of rows after the next round, which ends before anyone has more than `period` new."""
        surplus = self._places[(self._starts + done + period)[done + period < self.sizes]]
        coming = done[:, None] + np.arange(min(period, int(self.sizes.max())))
        entries = np.minimum(self._starts[:, None] + coming, len(self.times) - 1)
        is_due = (self._places[entries] < surplus.min(initial=len(self.times))) & (coming < self.sizes[:, None])
        return done + (is_due & (self.times[self._by_client[entries]] < before)).sum(axis=1)


def timeline_of(data: Dataset, clients: Sequence[str]) -> Timeline:
    """`clients` are in the stream's own order, in which those that were appended come last."""
    examples = data._examples
    if examples.splitter:
        raise InputError("Windows of a signal overlap, so a stream would learn each before it predicts it. Use run.")
    if examples.time is None:
        raise InputError("A stream needs each row's time. Name its column with --time, or load(..., time=...).")
    if examples.time.min() == examples.time.max():
        raise InputError(f"--time {data.options.time} is the same in every row, so it gives no order. Name another.")
    seat = {name: number for number, name in enumerate(clients)}
    return Timeline(np.array([seat[name] for name in data.clients])[data._owners.index], examples.time, len(clients))


def fit_schema(data: Dataset, timeline: Timeline, warm: np.ndarray) -> tuple[Schema, dict[str, Sequence[str]]]:
    """From each client's first `warm` rows, with remarks. Only the names of the classes come from the whole stream."""
    examples, target = data._examples, data._examples.target
    rows = np.concatenate([timeline.rows(client, 0, count) for client, count in enumerate(warm)])
    encoding = examples.features.fit(rows, np.r_[0, np.cumsum(warm)])
    inputs, shape, notes = encoding.inputs, encoding.shape, encoding.notes
    if inputs.kind == "table" and isinstance(examples.features, TableFeatures):
        inputs, notes = opened(inputs, examples.features.table.features.iloc[rows], notes)
        shape = (inputs.width,)
    mean, scale = 0.0, 1.0
    if target.task == "regression":
        mean = float(target.values[rows].mean())
        scale = float(target.values[rows].std()) or max(abs(mean), 1.0)
    schema = Schema(
        task=target.task,
        target=target.name,
        client_column=examples.client_column,
        classes=target.classes,
        label_type=target.label_type,
        target_mean=mean,
        target_scale=scale,
        input_shape=shape,
        inputs=inputs,
    )
    return schema, {"notes": notes, "warnings": encoding.warnings}


class Feed:
    """Encodes rows only when they are asked for."""

    def __init__(self, data: Dataset, clients: Sequence[str], timeline: Timeline, schema: Schema) -> None:
        self.clients, self.timeline, self.schema = tuple(clients), timeline, schema
        examples, target = data._examples, data._examples.target
        if schema.inputs.kind == "table" and isinstance(examples.features, TableFeatures):
            encoder, columns = schema.inputs, examples.features.table.features
            check_kinds(encoder, columns)
            self._take: Callable[[np.ndarray], np.ndarray] = lambda rows: encoder.encode(columns.iloc[rows])
        else:
            self._take = examples.features.fit(np.arange(len(data)), np.array([0, len(data)])).take
        if self._take(np.zeros(1, int)).shape[1:] != schema.input_shape or target.task != schema.task:
            raise InputError(f"The rows of {examples.origin} have another form than when the stream began.")
        if schema.task == "regression":
            self._y = standardized(target.name, target.values, schema.target_mean, schema.target_scale)
        elif unknown := [name for name in target.classes if name not in schema.classes]:
            raise InputError(
                f"{examples.origin} now has the class {some_of(unknown)}, and the stream's models know only "
                f"{some_of(schema.classes, most=12)}. Correct those rows, or start a new stream on the whole file."
            )
        else:
            self._y = np.array([schema.classes.index(name) for name in target.classes])[target.values]

    def chunk(self, client: int, start: int, end: int) -> Chunk:
        rows = self.timeline.rows(client, start, end)
        return Chunk(self._take(rows), self._y[rows], self.timeline.times[rows])

    def chunks(self, starts: np.ndarray, ends: np.ndarray) -> dict[int, Chunk]:
        """Of the clients that have rows between. They are encoded together, which is quicker for a table."""
        clients = np.flatnonzero(ends > starts).tolist()
        rows = np.concatenate([self.timeline.rows(client, starts[client], ends[client]) for client in clients])
        cuts = np.cumsum((ends - starts)[clients])[:-1]
        parts = (np.split(values, cuts) for values in (self._take(rows), self._y[rows], self.timeline.times[rows]))
        return dict(zip(clients, map(Chunk, *parts), strict=True))

    def first_rows(self, counts: np.ndarray) -> Federation:
        """As training rows, from which the defaults follow."""
        x, y, _ = map(np.concatenate, zip(*self.chunks(0 * counts, counts).values(), strict=True))
        rows = Rows(x, y, np.r_[0, np.cumsum(counts)])
        none = Rows(x[:0], y[:0], 0 * rows.offsets)
        return Federation(self.clients, rows, none, none, self.schema)

    def check_begins_with(self, client: int, count: int, checksum: int) -> None:
        found, is_short = 0, self.timeline.sizes[client] < count
        for start in range(0, 0 if is_short else count, _CHECKED_AT_ONCE):
            found = self.chunk(client, start, min(start + _CHECKED_AT_ONCE, count)).checksum(found)
        if is_short or found != checksum:
            raise InputError(
                f"The first {count:,} rows of {self.clients[client]!r} are not those that the stream has learned from: "
                "some were changed or removed, or new ones have an earlier time. Put them back, or start a new stream."
            )
