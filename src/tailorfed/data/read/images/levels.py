"""The values that stand for black and white in images of more than 8 bits, such as scans and thermal images."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tailorfed.data.read.images.files import deep_values
from tailorfed.data.small_cells import FEWEST_PEOPLE

# Four steps to each power of two: coarse enough that an edge is no image's own value.
_SIZES = (2.0 ** np.arange(-40, 40)[:, None] * np.array([1, 1.25, 1.5, 1.75])).ravel()
_EDGES = np.concatenate([-_SIZES[::-1], [0], _SIZES])
_STRAY_PIXELS = 0.001  # dead and hot pixels must not set the range
LEVEL_COUNTS = 2 * len(_EDGES)


def level_counts(paths: Sequence[Path]) -> np.ndarray:
    """Counts the images that start at each step of a fixed scale, then those that end there. Folders add up."""
    starts, ends = np.zeros((2, len(_EDGES)))
    for path in paths:
        values = deep_values(path)
        if not len(values):
            continue
        low, high = np.quantile(values, [_STRAY_PIXELS, 1 - _STRAY_PIXELS], method="nearest")
        if low == high:  # a few marks on an even ground
            low = values.min()
            high = values.max()
        starts[max(int(np.searchsorted(_EDGES, low, side="right")) - 1, 0)] += 1
        ends[min(int(np.searchsorted(_EDGES, high)), len(_EDGES) - 1)] += 1
    return np.concatenate([starts, ends])


def choose_levels(counts: np.ndarray) -> tuple[float, float] | None:
    """Returns black and white: the widest steps that several images reach, or None if few have more than 8 bits."""
    starts, ends = np.split(np.asarray(counts), 2)
    dark_enough = np.cumsum(starts) >= FEWEST_PEOPLE
    bright_enough = np.cumsum(ends[::-1]) >= FEWEST_PEOPLE
    if not dark_enough.any() or not bright_enough.any():
        return None
    black = _EDGES[dark_enough.argmax()]
    white = _EDGES[::-1][bright_enough.argmax()]
    return (float(black), float(white)) if black < white else None
