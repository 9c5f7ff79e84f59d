"""Predicted numbers against the observed ones: their means by band of the prediction, and the calibration slope."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import stdtrit

from tailorfed.evaluate.evidence.bands import PEOPLE, ROWS, SCORE, band_sums, starts_of_runs
from tailorfed.evaluate.results.evidence import AmountBand, AmountEvidence, Estimate
from tailorfed.evaluate.statistics.gains import UPPER_QUANTILE
from tailorfed.tasks.task import Observed

# In standard deviations of the outcome. They lie close near its mean, where a weak model's predictions all are.
EDGES = np.sinh(np.linspace(-3.6, 3.6, 49)) / 6
_POINTS = 12  # of the calibration plot, at most


def amount_sums(outcome: Observed, people: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the band sums of an outcome of numbers, under its name."""
    if outcome.predicted is None or outcome.classes:
        return {}
    is_known = ~np.isnan(outcome.values)
    predicted, observed = (
        (values[is_known] - outcome.mean) / (outcome.scale or 1) for values in (outcome.predicted, outcome.values)
    )
    further = [observed, predicted**2, predicted * observed, observed**2]
    return {outcome.name: band_sums(predicted, further, people[is_known], EDGES)[None]}


def amount_evidence(sums: np.ndarray, outcome: Observed, fewest: int) -> AmountEvidence | None:
    """Returns None with too few people."""
    total = sums[0].sum(axis=0)
    if round(total[PEOPLE]) < max(fewest, 2):
        return None
    starts = starts_of_runs(sums, max(fewest, int(total[PEOPLE]) // _POINTS))
    scale = outcome.scale or 1
    bands = []
    for people, rows, predicted, observed, _, _, squares in np.add.reduceat(sums[0], starts):
        if round(rows):
            mean = _mean(observed / rows, squares / rows, people, outcome.mean, scale)
            bands.append(AmountBand(rows=round(rows), predicted=outcome.mean + scale * predicted / rows, observed=mean))
    predicted, observed, predicted_squares, products, squares = total[SCORE:] / total[ROWS]
    bias = _mean(observed - predicted, squares - 2 * products + predicted_squares, total[PEOPLE], 0, scale)
    return AmountEvidence(bands=bands, slope=_slope(sums[0]), bias=bias)


def _mean(mean: float, mean_square: float, people: float, offset: float, scale: float) -> Estimate:
    freedom = max(people - 1, 1)
    reach = scale * stdtrit(freedom, UPPER_QUANTILE) * math.sqrt(max(mean_square - mean**2, 0) / freedom)
    value = offset + scale * mean
    return Estimate(value=value, interval=[value - reach, value + reach])


def _slope(sums: np.ndarray) -> Estimate | None:
    """Returns the least-squares slope. Its interval lets each band have errors of its own size."""
    total = sums.sum(axis=0)
    mean_x, mean_y, mean_xx, mean_xy, _ = total[SCORE:] / total[ROWS]
    variance = mean_xx - mean_x**2
    if variance < 1e-9 or round(total[PEOPLE]) < 3:
        return None
    slope = (mean_xy - mean_x * mean_y) / variance
    intercept = mean_y - slope * mean_x
    cells = sums[np.rint(sums[:, ROWS]) > 0]
    x, y, xx, xy, yy = cells[:, SCORE:].T / cells[:, ROWS]
    errors = yy - 2 * slope * xy + slope**2 * xx - 2 * intercept * (y - slope * x) + intercept**2
    leverages = xx - 2 * mean_x * x + mean_x**2
    scatter = max(float(np.average(errors * leverages, weights=cells[:, ROWS])), 0)
    freedom = total[PEOPLE] - 2
    reach = stdtrit(freedom, UPPER_QUANTILE) * math.sqrt(scatter / freedom) / variance
    return Estimate(value=slope, interval=[slope - reach, slope + reach])
