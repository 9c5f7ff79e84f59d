"""How often a store writes its commits to disk."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

SAVE_SECONDS = 1.0  # at least this long between two writes
_SAVE_SHARE = 0.05  # and at most this share of the time is spent on them


class CommitPacer:
    """Spaces out the writes of a simulation, whose rounds may take far less time than a write."""

    def __init__(self) -> None:
        self._next = time.perf_counter() + SAVE_SECONDS

    def is_due(self) -> bool:
        """Returns whether it is time for another write."""
        return time.perf_counter() >= self._next

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Wraps a write, to learn how long it takes."""
        start = time.perf_counter()
        yield
        self._next = start + max(SAVE_SECONDS, (time.perf_counter() - start) / _SAVE_SHARE)
