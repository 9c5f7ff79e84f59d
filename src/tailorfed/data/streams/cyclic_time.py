"""Warns of a time column that is only the hour of the day, or the like. Sorting by it would mix up the days."""

from __future__ import annotations

import numpy as np

ROWS_LOOKED_AT = 10_000
_FEWEST_CYCLES = 5
_FEWEST_STEPS = 4


def cycle_warnings(name: str | None, owners: np.ndarray, times: np.ndarray) -> list[str]:
    """Returns a warning if the first client's times start over again and again in the order of the file."""
    first_times = times[:ROWS_LOOKED_AT][owners[:ROWS_LOOKED_AT] == owners[0]]
    rises = int((np.diff(first_times) > 0).sum())
    falls = int((np.diff(first_times) < 0).sum())
    is_cyclic = falls >= _FEWEST_CYCLES and rises >= _FEWEST_STEPS * falls
    if not is_cyclic or rises < _FEWEST_CYCLES * (len(np.unique(first_times)) - 1):
        return []
    return [
        f"The time {name!r} starts over again and again, like the hour of a day, and the rows were sorted by it. "
        "If the file is in time order already, give --time line."
    ]
