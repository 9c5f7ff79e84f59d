"""Dividing the clients among the actors."""

from __future__ import annotations

import heapq
from dataclasses import replace

import numpy as np

from tailorfed.data.federation import Federation, Rows


def assign_shards(sizes: np.ndarray, shards: int) -> np.ndarray:
    """Each client's shard, given its training rows: the largest first, each to the shard with the least so far."""
    loads = [(0, shard) for shard in range(shards)]
    shard_of = np.empty(len(sizes), np.int64)
    for client in np.argsort(-sizes, kind="stable").tolist():
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[client]) + 1, shard))  # a client without rows is work too
        shard_of[client] = shard
    return shard_of


def restricted(federation: Federation, members: np.ndarray) -> Federation:
    """Clients keep their numbers, but only those that the mask `members` marks keep their rows."""

    def own(rows: Rows) -> Rows:
        kept = np.repeat(members, rows.sizes)
        return rows.take(kept, np.concatenate([[0], np.cumsum(rows.sizes * members)]))

    return replace(federation, train=own(federation.train), val=own(federation.val), test=own(federation.test))
