"""Kaplan-Meier curves from sums. A life table counts events on a fixed grid of times, so the tables of sites add up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tailorfed.tasks import survival_targets as targets
from tailorfed.tasks.follow_up import INTERVALS, TimeGrid, shares_passed

RISK_EDGES = (0.5, 1.0, 2.0)  # the hazard ratios at which one risk group ends and the next begins
RISK_GROUPS = len(RISK_EDGES) + 1
_STEPS_IN_AN_INTERVAL = 4
STEPS = INTERVALS * _STEPS_IN_AN_INTERVAL + 1  # the horizon ends one more
SIZE = RISK_GROUPS * (1 + 3 * STEPS)


@dataclass(frozen=True)
class LifeTable:
    """The sums of some rows, with an entry for each step of time.

    Attributes:
        rows: How many rows there are.
        events: The events within the step.
        at_risk: The rows at risk. One that is censored within the step counts for the part that it was followed.
        predicted: The sum of the rows' predicted survival to the step's end.
    """

    rows: float
    events: np.ndarray
    at_risk: np.ndarray
    predicted: np.ndarray

    @classmethod
    def of(cls, times: np.ndarray, has_event: np.ndarray, ends: np.ndarray, predicted: np.ndarray) -> LifeTable:
        """Counts rows in the steps that end at `ends`. A time at a step's end belongs to that step."""
        step = np.searchsorted(ends, times)
        is_inside = step < len(ends)
        edges = np.append(0, ends)
        inside = step[is_inside]
        followed = (times[is_inside] - edges[inside]) / np.diff(edges)[inside].clip(1e-300)
        partly = np.bincount(inside, np.where(has_event[is_inside], 1, followed), len(ends))
        outlived = len(times) - np.cumsum(np.bincount(inside, minlength=len(ends)))
        return cls(len(times), np.bincount(inside, has_event[is_inside], len(ends)), outlived + partly, predicted)

    @classmethod
    def from_vector(cls, vector: np.ndarray) -> LifeTable:
        events, at_risk, predicted = vector[1:].reshape(3, -1)
        return cls(float(np.rint(vector[0])), np.rint(events), at_risk, predicted)

    def vector(self) -> np.ndarray:
        return np.concatenate([[self.rows], self.events, self.at_risk, self.predicted])

    def kaplan_meier(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the survival to each step's end, and by Greenwood's formula the variance of its logarithm."""
        at_risk = np.maximum(self.at_risk, np.maximum(self.events, 1e-9))
        survivors = at_risk - self.events
        return np.cumprod(survivors / at_risk), np.cumsum(self.events / at_risk / survivors.clip(0.5))


def step_ends(grid: TimeGrid) -> np.ndarray:
    """Returns the `STEPS` times at which the steps end, in horizons. One of them is 1."""
    places = np.arange(1, STEPS) / _STEPS_IN_AN_INTERVAL
    ends = np.interp(places, np.arange(INTERVALS + 1), grid.edges)
    ends = (np.rint(ends).clip(1) if grid.is_whole else ends) / grid.horizon
    return np.sort(np.append(ends, 1)).astype(np.float32).astype(np.float64)  # as `y` holds the rows' times


def risk_group_sums(outputs: np.ndarray, y: np.ndarray, grid: TimeGrid, fewest_rows: int = 1) -> np.ndarray:
    """Returns the life tables of the risk groups, end to end.

    With `fewest_rows` above 1 they may leave a site: no count in them is of fewer rows. A group that is expected to
    have less than twice so many events is left out, or those that remain would be the ones that happen to have many.
    """
    ends = step_ends(grid)
    hazards_until = shares_passed(ends, grid.edges / grid.horizon) * grid.hazards
    group = np.searchsorted(np.log(RISK_EDGES), targets.risk_scores(outputs), side="right")
    sums = np.zeros((RISK_GROUPS, SIZE // RISK_GROUPS))
    for number in np.unique(group):
        rows = group == number
        times = y[rows, targets.TIME].astype(np.float64)
        has_event = y[rows, targets.EVENT] > 0
        if fewest_rows > 1:
            expected = targets.expected_events(outputs[rows], y[rows]).sum()
            if has_event.sum() < fewest_rows or expected < 2 * fewest_rows:
                continue
            times, has_event = _in_bunches(times, has_event, fewest_rows)
        # For as many rows as are counted, or the difference would tell how many were left out.
        predicted = len(times) * np.exp(-targets.hazard_ratios(outputs[rows]) @ hazards_until.T).mean(axis=0)
        sums[number] = LifeTable.of(times, has_event, ends, predicted).vector()
    return sums.reshape(-1)


def _in_bunches(times: np.ndarray, has_event: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives each bunch of neighbouring events, or censorings, its mean time. Too few censored rows are left out."""
    bunched = []
    flags = []
    for flag in (True, False):
        ordered = np.sort(times[has_event == flag])
        if count := len(ordered) // size:
            bunch = np.arange(len(ordered)) * count // len(ordered)
            bunched.append((np.bincount(bunch, ordered) / np.bincount(bunch))[bunch])
            flags.append(np.full(len(ordered), flag))
    return np.concatenate(bunched), np.concatenate(flags)
