"""A time with its event flag as `y`, which holds all that the loss and the metrics need to know of the time grid.

Times in `y` are in horizons. A row's hazard in an interval is that of all clients together, times exp(output).
"""

from __future__ import annotations

import numpy as np

from tailorfed.tasks.follow_up import INTERVALS, TimeGrid, shares_passed

SCORED_TIMES = np.arange(1, 11, dtype=np.float32) / 10  # at which the Brier score is taken

TIME = 0
EVENT = 1
EVENT_WEIGHT = 2  # one over the chance of being uncensored at the row's time
EXPOSURES = slice(3, 3 + INTERVALS)  # the events to expect of the row in each interval, at the common hazard
EVENTS = slice(EXPOSURES.stop, EXPOSURES.stop + INTERVALS)  # 1 in the interval of its event
# The same in every row:
EDGES = slice(EVENTS.stop, EVENTS.stop + INTERVALS + 1)
HAZARDS = slice(EDGES.stop, EDGES.stop + INTERVALS)
SURVIVOR_WEIGHTS = slice(HAZARDS.stop, HAZARDS.stop + len(SCORED_TIMES))
WIDTH = SURVIVOR_WEIGHTS.stop

LARGEST_LOG_HAZARD = 30.0
_LATEST = 1e30


def encoded(times: np.ndarray, has_event: np.ndarray, grid: TimeGrid) -> np.ndarray:
    """Returns `y`. The few events after the last interval count in it."""
    y = np.zeros((len(times), WIDTH), np.float32)
    y[:, TIME] = np.minimum(times / grid.horizon, _LATEST)
    y[:, EVENT] = has_event
    y[:, EVENT_WEIGHT] = 1 / grid.uncensored_at(times)
    # An event at a whole time happened within the unit before it. At 0 it would call for an endless hazard.
    event_times = np.maximum(times, 1) - 0.5 if grid.is_whole else np.where(times == 0, grid.edges[1] / 2, times)
    at_risk_until = np.where(has_event, event_times, times)
    interval = np.searchsorted(grid.edges[1 : np.count_nonzero(grid.hazards)], times)
    y[:, EXPOSURES] = shares_passed(at_risk_until, grid.edges) * grid.hazards
    y[:, EVENTS] = has_event[:, None] & (interval[:, None] == np.arange(INTERVALS))
    y[:, EDGES] = grid.edges / grid.horizon
    y[:, HAZARDS] = grid.hazards
    y[:, SURVIVOR_WEIGHTS] = 1 / grid.uncensored_at(grid.horizon * SCORED_TIMES.astype(np.float64))
    return y


def hazard_ratios(outputs: np.ndarray) -> np.ndarray:
    """Returns each row's hazard in each interval, as a multiple of all clients' there."""
    return np.exp(outputs.astype(np.float64).clip(-LARGEST_LOG_HAZARD, LARGEST_LOG_HAZARD))


def risk_scores(outputs: np.ndarray) -> np.ndarray:
    """Returns the logarithm of each row's mean hazard ratio."""
    return np.log(hazard_ratios(outputs).mean(axis=1))


def expected_events(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns each row's cumulative hazard within each interval, for as long as it was at risk."""
    return hazard_ratios(outputs) * y[:, EXPOSURES]


def common_hazards_until(times: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns all clients' cumulative hazard within each interval up to each time, as [times, intervals]."""
    return shares_passed(times, y[0, EDGES].astype(np.float64)) * y[0, HAZARDS]


def predicted_survival(outputs: np.ndarray, y: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Returns each row's chance of no event up to each time, as [rows, times]."""
    if not len(y):
        return np.zeros((0, len(times)))
    return np.exp(-hazard_ratios(outputs) @ common_hazards_until(times, y).T)
