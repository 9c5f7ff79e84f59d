"""Dividing the clients among the actors."""

from __future__ import annotations

import heapq
from dataclasses import replace

import numpy as np

from tailorfed.data.federation import Federation, Rows


def assign_shards(sizes: np.ndarray, shards: int) -> np.ndarray:
    """Returns each client's shard. The largest client goes first, and each to the shard with the fewest rows so far."""
    loads = [(0, shard) for shard in range(shards)]
    shard_of = np.empty(len(sizes), np.int64)
    for client in np.argsort(-sizes, kind="stable").tolist():
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[client]) + 1, shard))  # a client without rows is work too
        shard_of[client] = shard
    return shard_of


def restricted(federation: Federation, members: np.ndarray) -> Federation:
    """Returns all clients under their indices, but with rows only for those that the mask `members` marks."""

    def of_members(rows: Rows) -> Rows:
        kept = np.repeat(members, rows.sizes)
        return rows.take(kept, np.concatenate([[0], np.cumsum(rows.sizes * members)]))

    return replace(
        federation, train=of_members(federation.train), val=of_members(federation.val), test=of_members(federation.test)
    )
