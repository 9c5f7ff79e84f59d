"""When all clients' events and censorings fall, coarsely, and the time grid that follows from that."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

INTERVALS = 10
_STEPS_IN_A_RANGE = 16
# The horizon is the latest time at which so much of the people are still uncensored, and still at risk.
_UNCENSORED = 0.5
_AT_RISK = 0.1
_GUESSED_RANGES = 8
_SPARE_WIDTH = 1e-4


class TimeRanges(BaseModel):
    """The rows whose time lies above each edge and up to the next. The first edge is 0, which counts as inside."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    edges: tuple[float, ...] = Field(min_length=2, max_length=10_000)
    rows: tuple[float, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.edges) != len(self.rows) + 1 or self.edges[0] != 0 or min(np.diff(self.edges)) <= 0:
            raise ValueError("the edges must rise from 0, with a count between each two")
        if min(self.rows) < 0 or self.rows[-1] <= 0:
            raise ValueError("no count may be negative, and the last must be positive")
        return self

    def up_to(self, times: np.ndarray) -> np.ndarray:
        """Returns the rows up to each time, as if each range's were spread evenly."""
        return np.interp(times, self.edges, np.cumsum([0, *self.rows]))

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """Returns the earliest times up to which these shares of the rows lie. The shares are above 0."""
        edges = np.array(self.edges)
        ends = np.cumsum(self.rows)
        at = np.searchsorted(ends, shares * ends[-1] * (1 - 1e-12))
        above = (ends[at] - shares * ends[-1]) / np.take(self.rows, at)
        return edges[at + 1] - above.clip(0) * np.diff(edges)[at]


class FollowUp(BaseModel):
    """The times of all clients' training rows, in ranges of several people each."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    events: TimeRanges
    censored: TimeRanges | None = None
    is_whole: bool = False  # times are whole numbers, as days or months are, and so are the edges

    @classmethod
    def guessed(cls, mean: float, scale: float, event_share: float) -> FollowUp:
        """Spreads events and censorings alike, evenly from 0 to where times of this mean and deviation mostly end."""
        end = abs(mean) + 2 * scale or 1.0
        edges = tuple(np.linspace(0, end, _GUESSED_RANGES + 1).tolist())
        share = min(max(event_share, 0.02), 0.98)
        events = TimeRanges(edges=edges, rows=(share,) * _GUESSED_RANGES)
        return cls(events=events, censored=TimeRanges(edges=edges, rows=(1 - share,) * _GUESSED_RANGES))


@dataclass(frozen=True)
class TimeGrid:
    """The intervals in each of which a hazard is constant. They hold about equally many events.

    Attributes:
        edges: The `INTERVALS` + 1 edges, from 0.
        hazards: The cumulative hazard of all clients together within each interval. Where there are fewer
            whole times than intervals, the last intervals are spare, and have none.
        is_whole: Whether times are whole numbers.
        horizon: The round time up to which predictions are scored.
        times: Many times from 0, at which `survival` and `uncensored` are known.
        survival: The Kaplan-Meier curve of all clients together.
        uncensored: The Kaplan-Meier curve of their censoring.
    """

    edges: np.ndarray
    hazards: np.ndarray
    is_whole: bool
    horizon: float
    times: np.ndarray
    survival: np.ndarray
    uncensored: np.ndarray

    def uncensored_at(self, times: np.ndarray) -> np.ndarray:
        """Returns the chance of not being censored by each time. Times past the horizon count as the horizon."""
        return np.interp(np.minimum(times, self.horizon), self.times, self.uncensored)


def shares_passed(times: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Returns how much of each interval lies before each time, as [times, intervals]."""
    return ((times[:, None] - edges[:-1]) / np.diff(edges).clip(1e-300)).clip(0, 1)


@lru_cache(maxsize=8)
def time_grid(follow_up: FollowUp) -> TimeGrid:
    """Returns the grid that all clients share."""
    edges = np.append(0, follow_up.events.quantiles(np.arange(1, INTERVALS + 1) / INTERVALS))
    if follow_up.is_whole:  # an edge between two whole times would give some of the earlier one's events to the later
        edges = np.unique([0, *np.rint(edges[1:]).clip(1)])
    knots = np.unique([*edges, *follow_up.events.edges, *(follow_up.censored.edges if follow_up.censored else ())])
    steps = np.arange((len(knots) - 1) * _STEPS_IN_A_RANGE + 1) / _STEPS_IN_A_RANGE
    times = np.interp(steps, np.arange(len(knots)), knots)
    events = follow_up.events.up_to(times)
    last_seen = np.floor(times + 1e-9) if follow_up.is_whole else times  # the censored outlive their time's events
    censored = follow_up.censored.up_to(last_seen) if follow_up.censored else np.zeros_like(times)
    at_risk = events[-1] + censored[-1] - events - censored
    survival = _product_limit(np.diff(events), np.diff(censored), at_risk[:-1])
    uncensored = _product_limit(np.diff(censored), np.diff(events), at_risk[:-1])

    time_at_risk = np.append(0, np.cumsum(np.diff(times) * (at_risk[:-1] + at_risk[1:]) / 2))
    mean_at_risk = np.diff(np.interp(edges, times, time_at_risk)) / np.diff(edges)
    is_followed = (uncensored >= _UNCENSORED) & (at_risk >= _AT_RISK * at_risk[0]) & (times <= edges[-1])
    horizon = _rounded_down(max(times[is_followed][-1], times[1]))
    if follow_up.is_whole:
        horizon = float(max(math.floor(horizon), 1))
    spare = np.arange(1, INTERVALS + 2 - len(edges))
    hazards = np.append(np.diff(follow_up.events.up_to(edges)) / mean_at_risk, 0 * spare)
    edges = np.append(edges, edges[-1] * (1 + _SPARE_WIDTH * spare))
    return TimeGrid(edges, hazards, follow_up.is_whole, horizon, times, survival, uncensored)


def _product_limit(leaving: np.ndarray, others: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    """Returns the Kaplan-Meier curve. The `others` who leave within a step are at risk for half of it."""
    return np.append(1, np.cumprod((1 - leaving / np.maximum(at_risk - others / 2, 1e-12)).clip(0)))


def _rounded_down(time: float) -> float:
    """Rounds down to two digits."""
    unit = 10.0 ** (math.floor(math.log10(time)) - 1)
    return float(f"{math.floor(time / unit + 1e-9) * unit:.2g}")
