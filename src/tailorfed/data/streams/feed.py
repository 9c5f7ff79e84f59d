"""Hands out a stream's rows in time order, a round at a time."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tailorfed.data.federation import Federation, Rows
from tailorfed.data.schema import Schema
from tailorfed.data.streams.timeline import Timeline

Take = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # from rows' numbers to their x and y
_CHECKED_AT_ONCE = 2048  # rows


class Chunk(NamedTuple):
    """Some of one client's rows, encoded."""

    x: np.ndarray
    y: np.ndarray
    times: np.ndarray

    def checksum(self, earlier: int) -> int:
        """Returns the checksum of these rows and those before them, however they were cut into chunks."""
        columns = [np.ascontiguousarray(values).reshape(len(self.y), -1).view(np.uint8) for values in self]
        return zlib.crc32(np.hstack(columns).tobytes(), earlier)


class Feed:
    """The rows of a stream's clients, which are encoded only when they are asked for."""

    def __init__(self, clients: Sequence[str], timeline: Timeline, schema: Schema, take: Take) -> None:
        self.clients = tuple(clients)
        self.timeline = timeline
        self.schema = schema
        self._take = take

    def chunk(self, client: int, start: int, end: int) -> Chunk:
        """Returns a client's rows from `start` to `end`, counted in time order."""
        rows, times = self.timeline.rows(client, start, end)
        return Chunk(*self._take(rows), times)

    def chunks(self, starts: np.ndarray, ends: np.ndarray) -> dict[int, Chunk]:
        """Returns a chunk for each client that has rows in its range. Encoding them together is quicker for a table."""
        clients = np.flatnonzero(ends > starts).tolist()
        rows, times = self.timeline.between(starts, ends)
        cuts = np.cumsum((ends - starts)[clients])[:-1]
        parts = (np.split(values, cuts) for values in (*self._take(rows), times))
        return dict(zip(clients, map(Chunk, *parts), strict=True))

    def first_rows(self, counts: np.ndarray) -> Federation:
        """Returns each client's first rows as training rows, from which the default settings follow."""
        x, y, _ = map(np.concatenate, zip(*self.chunks(0 * counts, counts).values(), strict=True))
        rows = Rows(x, y, np.r_[0, np.cumsum(counts)])
        none = Rows(x[:0], y[:0], 0 * rows.offsets)
        return Federation(self.clients, rows, none, none, self.schema)

    def begins_with(self, client: int, count: int, checksum: int) -> bool:
        """Returns whether the client's first `count` rows still have this checksum."""
        if self.timeline.sizes[client] < count:
            return False
        found = 0
        for start in range(0, count, _CHECKED_AT_ONCE):
            found = self.chunk(client, start, min(start + _CHECKED_AT_ONCE, count)).checksum(found)
        return found == checksum
