"""Finds how large a column's numbers are at a typical member, which shows who uses another unit.

A change of unit moves the mean of the logarithms and keeps their spread. Each member votes once for a step of each, so
a large member has no more say than a small one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from pydantic import Field

from tailorfed.data.survey.inquiry import Inquiry
from tailorfed.data.survey.questions import Magnitudes, Sent

SIZE_STEPS = np.arange(-24 * 8, 40 * 8) / 8  # in octaves
WIDTH_STEPS = np.arange(-12 * 4, 4 * 4) / 4  # the logarithm of a spread in octaves
FEWEST_VOTING = 10  # people
_FEWEST_VALUES = 6  # fewer are codes
_MAD_TO_DEVIATION = 1.48


class Magnitude(NamedTuple):
    size: float  # the mean of log2 |value|
    width: float  # log2 of the standard deviation of the same


class Typical(Sent):
    size: float = Field(ge=-64, le=64)
    widths: tuple[float, float]  # of the two middle members; one member's if their number is odd
    scatter: float = Field(ge=0)  # of the members' sizes


def magnitude_of(values: np.ndarray) -> Magnitude | None:
    """Returns the size and spread of the values, or None for codes, constants and row numbers.

    Zeros have no unit and are left out, and the tenth at each end is clipped.
    """
    values = values[np.isfinite(values) & (values != 0)]
    distinct = len(np.unique(values))
    if distinct < _FEWEST_VALUES:
        return None
    if distinct == len(values) and not (values % 1).any() and np.ptp(values) <= 2 * distinct:
        return None
    logs = np.log2(np.abs(values))
    logs = np.clip(logs, *np.quantile(logs, [0.1, 0.9]))
    return Magnitude(float(logs.mean()), float(np.log2(logs.std()))) if np.ptp(logs) else None


def vote(magnitude: Magnitude | None) -> np.ndarray:
    votes = np.zeros(len(SIZE_STEPS) + len(WIDTH_STEPS))
    if magnitude:
        votes[np.abs(SIZE_STEPS - magnitude.size).argmin()] = 1
        votes[len(SIZE_STEPS) + np.abs(WIDTH_STEPS - magnitude.width).argmin()] = 1
    return votes


def find_typical(column: str) -> Inquiry[Typical | None]:
    """Finds the median member's magnitude, or None if no member votes. Of two middle sizes the larger counts."""
    (total,) = yield [Magnitudes(column=column)]
    votes = np.clip(np.rint(total.values), 0, 10**6).astype(np.int64)
    sizes = np.repeat(SIZE_STEPS, votes[: len(SIZE_STEPS)])
    widths = np.repeat(WIDTH_STEPS, votes[len(SIZE_STEPS) :])
    if not len(sizes) or not len(widths):
        return None
    size = sizes[len(sizes) // 2]
    distances = np.sort(np.abs(sizes - size))
    scatter = _MAD_TO_DEVIATION * distances[(len(sizes) - 1) // 2]
    return Typical(size=size, widths=(widths[(len(widths) - 1) // 2], widths[len(widths) // 2]), scatter=scatter)
