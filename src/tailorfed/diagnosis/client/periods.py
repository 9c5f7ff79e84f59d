"""Cuts a client's history into periods. The rows are in time order, and those of one moment stay together."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from tailorfed.diagnosis.messages import PERIODS

_CLEAR_JUMP = 30.0  # in chi-squared, beyond twice what noise gives
_SHORTEST = 0.1  # of the stretch that is cut


def even_periods(time: np.ndarray) -> np.ndarray:
    """Returns each row's period, where all periods have about the same number of rows."""
    return np.searchsorted(time, time) * PERIODS // len(time)


def periods_at_jumps(time: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Returns each row's period, from halving the history again and again where the whitened inputs `z` jump.

    A period that straddles a jump overlaps with both sides, which would drown the few rows that really overlap.
    """
    bounds = [0, len(z)]
    while len(bounds) <= PERIODS:
        bounds = sorted(bounds + [start + _cut(z[start:end]) for start, end in pairwise(bounds)])
    return np.searchsorted(bounds, np.searchsorted(time, time), side="right") - 1


def _cut(z: np.ndarray) -> int:
    rows = len(z)
    before = np.arange(max(2, int(_SHORTEST * rows)), rows - max(2, int(_SHORTEST * rows)))
    if not len(before):
        return rows // 2
    sums = np.cumsum(z - z.mean(axis=0), axis=0)[before - 1]
    jumps = (sums**2).sum(axis=1) * rows / (before * (rows - before))
    return int(before[jumps.argmax()]) if jumps.max() > 2 * z.shape[1] + _CLEAR_JUMP else rows // 2
