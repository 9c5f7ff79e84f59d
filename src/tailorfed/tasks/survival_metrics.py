"""The metrics of survival. `survival_targets` says what outputs and `y` hold."""

from __future__ import annotations

import numpy as np

from tailorfed.tasks import survival_targets as targets
from tailorfed.tasks.class_metrics import IMAGINARY_PLACEMENT
from tailorfed.tasks.concordance import concordance
from tailorfed.tasks.metric import MeanMetric, SiteMetric, group_means
from tailorfed.tasks.survival_targets import EVENT, EVENTS, SCORED_TIMES, TIME, expected_events

_LEAST_EXPECTED = 1e-30


def interval_deviances(expected: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Returns the Poisson deviance of 0 or 1 events."""
    return 2 * (expected - events * (1 + np.log(expected.clip(_LEAST_EXPECTED)))).clip(0)


def _deviances(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return interval_deviances(expected_events(outputs, y), y[:, EVENTS]).sum(axis=1)


def _integrated_brier_scores(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Weighs each row by one over its chance of being uncensored (Graf et al., Statistics in Medicine, 1999)."""
    survival = targets.predicted_survival(outputs, y, SCORED_TIMES)
    of_events = survival**2 * (y[:, EVENT] * y[:, targets.EVENT_WEIGHT])[:, None]
    of_survivors = (1 - survival) ** 2 * y[:, targets.SURVIVOR_WEIGHTS]
    scores = np.where(y[:, [TIME]] > SCORED_TIMES, of_survivors, of_events)
    return (scores[:, 1:] + scores[:, :-1]).mean(axis=1) / 2


def _excess_events(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns each row's events up to the horizon, less those expected while it was at risk."""
    if not len(y):
        return np.zeros(0)
    exposures = np.minimum(y[:, targets.EXPOSURES], targets.common_hazards_until(np.ones(1), y))
    return y[:, EVENT] * (y[:, TIME] <= 1) - (targets.hazard_ratios(outputs) * exposures).sum(axis=1)


class _CIndex(SiteMetric):
    def influences(
        self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.weighted_influences(outputs, y, groups, count, np.ones(len(y)))

    def weighted_influences(
        self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return concordance(targets.risk_scores(outputs), y[:, TIME], y[:, EVENT] > 0, groups, count, weights)

    def imaginary_squares(
        self, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        """As for AUC, one imaginary row has the event, and weighs the more, the fewer real ones have it."""
        rows = np.bincount(groups, minlength=count)
        events = np.bincount(groups, y[:, EVENT], count)
        return IMAGINARY_PLACEMENT**2 * ((rows / np.maximum(events, 1)) ** 2 + 1)


class _SizeOfMean(MeanMetric):
    """The size of a mean that should be 0."""

    def of_mean(self, mean: np.ndarray | float) -> np.ndarray:
        return np.abs(np.asarray(mean))

    def from_sums(self, sums: np.ndarray, rows: int) -> float | None:
        return abs(float(sums[0])) / rows

    def contributions(self, outputs: np.ndarray, y: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        values = self.row_values(outputs, y)
        return np.where(group_means(values, groups, count)[groups] < 0, -values, values)


C_INDEX = _CIndex(
    "c_index",
    "C-index",
    "how often, of two people, the one with the earlier event is given the higher risk; 0.5 is guessing and 1 is "
    "perfect",
    higher_is_better=True,
    is_share=True,
    sees_only_order=True,
    decimals=3,
)
INTEGRATED_BRIER = MeanMetric(
    "integrated_brier",
    "integrated Brier score",
    "the squared error of the predicted chances of no event, averaged over the times up to the horizon",
    _integrated_brier_scores,
    decimals=4,
    cap=2.0,
)
CALIBRATION_ERROR = _SizeOfMean(
    "calibration_error",
    "calibration error",
    "the gap between the observed and the expected events up to the horizon, for each person",
    _excess_events,
    is_signed=True,
    decimals=4,
    cap=1.0,
)
# Under row-level privacy an event counts down to a chance of 0.1% in its interval.
SURVIVAL_DEVIANCE = MeanMetric(
    "survival_deviance",
    "deviance",
    "how little likelihood was given to when each person had the event, or was last seen without it",
    _deviances,
    decimals=3,
    cap=12.0,
)
