"""Estimates the centre and spread of numbers or dates under row-level privacy, from three questions.

The first finds the order of magnitude. The others wrap the values around a circle, whose mean point has the centre as
its direction and the spread as its shortness. For the same noise that is about three times as sharp as a clipped mean.
Each answer moves the estimate only as far as it stands out from its noise, so a small budget gives a wide scale, and
not a wrong one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import expit

from tailorfed.data.encode.table_encoder import Scaling
from tailorfed.data.survey.histogram import plain
from tailorfed.data.survey.inquiry import Inquiry, Total
from tailorfed.data.survey.questions import Angles, Ranges

_SEEN = 3.0  # standard deviations of noise, above which a count is more than a guess
_CLEAR = 30.0  # the same, above which the rows are enough to do without a logarithm
_ODDS_PER_RANGE = -2.0  # a logarithm, for each step from the usual range
_WORST_ODDS = -18.0
_LONG_TAIL = 1.0  # a spread of logarithms
_CLIP = 3.0  # so that a column whose scale was missed cannot crowd the others out of a clipped gradient
_TAIL = 0.02  # of the rows, at each end, that do not count for the first estimate
_USUAL = {"number": 1.0, "date": 18_000.0}  # lies in the range that is assumed where none is seen


@dataclass(frozen=True)
class Estimate:
    """The centre and spread of the values or, with a `knee`, of `asinh(value / knee)`."""

    center: float
    error: float  # the standard error of `center`
    spread: float
    knee: float | None = None
    is_guess: bool = False  # noise hid even the order of magnitude
    usual: tuple[float, float] | None = None  # round limits around the ranges that seem to have rows

    @property
    def scale(self) -> float:
        """How far the values lie from `center`."""
        return max(math.hypot(self.spread, self.error), 1e-9 * abs(self.center), 1e-100)

    def scaling(self) -> Scaling:
        return Scaling(center=self.center, scale=self.scale, clip=_CLIP, knee=self.knee)

    def unbent(self) -> Estimate:
        if self.knee is None:
            return self
        center = min(max(self.center, -250), 250)
        scale = min(self.scale, 2 * _LONG_TAIL)
        slope = self.knee * math.cosh(center) * math.sinh(scale) / scale
        # The mean of a skewed column lies above the centre of its logarithms.
        error = math.hypot(self.error, scale / 4)
        return Estimate(self.knee * math.sinh(center), slope * error, slope * self.spread)


def find_estimate(
    column: str, kind: Literal["number", "date"], limits: tuple[float, float] | None, may_bend: bool
) -> Inquiry[Estimate]:
    """Estimates a column. `limits` are from a data dictionary. Unless the result `may_bend`, it has no knee."""
    part = Ranges(column=column, kind=kind, edges=tuple(np.linspace(*limits, 3).tolist()) if limits else ())
    (total,) = yield [part]
    odds = np.zeros(part.size) if limits else _odds(part.bounds, kind)
    counts, chances = _believed(total, odds)
    rows = float(counts.sum())
    rows_noise = total.noise * math.sqrt(chances.sum())
    knee = None if limits or kind == "date" else _knee(part.bounds, counts)
    estimate = _first_estimate(part.bounds, counts, knee)
    is_guess = not limits and not (total.values * chances > _SEEN * total.noise).any()

    for is_last in (False, True):
        if is_last and (not may_bend or (rows > _CLEAR * total.noise and estimate.spread < _LONG_TAIL)):
            estimate = estimate.unbent()
        asked = Angles(column=column, kind=kind, center=estimate.center, radius=estimate.scale, knee=estimate.knee)
        (point,) = yield [asked]
        estimate = _refined(estimate, point, rows, rows_noise)
    first, last = np.flatnonzero(counts)[[0, -1]]
    return replace(estimate, is_guess=is_guess, usual=(plain(part.bounds[first]), plain(part.bounds[last + 1])))


def _odds(edges: np.ndarray, kind: str) -> np.ndarray:
    """Returns the logarithm of the odds that each range has rows. Of hundreds of ranges, some are high by chance."""
    places = np.arange(len(edges) - 1)
    usual = np.searchsorted(edges, _USUAL[kind], side="right") - 1
    steps = np.abs(places - usual)
    if kind == "number":  # zero is as usual as 1, and a negative number a step less usual than a positive one
        steps = np.minimum(steps, steps[::-1] + 1)
        steps[len(steps) // 2] = 0
    return np.maximum(_ODDS_PER_RANGE * steps, _WORST_ODDS)


def _believed(total: Total, odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows to expect in each range, and the chance that it has any. Usual ranges are never empty."""
    noise = max(total.noise, 1e-9)
    counts = np.maximum(total.values, noise * (odds == 0) / 4)
    chances = expit(odds + (counts / noise) ** 2 / 2)
    chances[chances < 0.5] = 0
    return counts * chances, chances


def _knee(edges: np.ndarray, counts: np.ndarray) -> float:
    """Returns the lower edge of the middle magnitude.

    Where there are both signs it is higher, or they would be torn apart.
    """
    zero = len(counts) // 2
    below = counts[:zero][::-1]
    above = counts[zero + 1 :]
    running = np.cumsum(below + above)
    knee = float(edges[zero + 1 + np.searchsorted(running, running[-1] / 2)])
    return knee * 8 if min(below.sum(), above.sum()) > running[-1] / 5 else knee


def _first_estimate(edges: np.ndarray, counts: np.ndarray, knee: float | None) -> Estimate:
    """Estimates from the ranges. A range's width counts half as spread, and half as doubt about the centre."""
    ends = np.cumsum(counts) / counts.sum()
    weights = np.diff(np.clip(ends, _TAIL, 1 - _TAIL), prepend=_TAIL)
    bent = edges if knee is None else np.arcsinh(edges / knee)
    middles = (bent[:-1] + bent[1:]) / 2
    widths = np.diff(bent)
    center = float(np.average(middles, weights=weights))
    between, within = np.average([(middles - center) ** 2, widths**2 / 12], axis=1, weights=weights)
    half = math.sqrt((between + within) / 2)
    return Estimate(center, error=half, spread=half, knee=knee)


def _refined(before: Estimate, point: Total, rows: float, rows_noise: float) -> Estimate:
    """Updates the estimate as for normal values, where the point's length is `rows * exp(-variance / 2)`."""
    unit = before.scale
    x, y = point.values.tolist()
    length = max(math.hypot(x, y), point.noise, 1e-9)
    angle_error = max(point.noise / length, 1e-9)
    trust = _trust(before.error / unit, angle_error)
    center = before.center + trust * math.atan2(y, x) * unit
    error = math.sqrt(trust) * angle_error * unit

    variance_error = 2 * math.hypot(angle_error, rows_noise / rows)
    variance = min(max(2 * math.log(rows / length), variance_error), 4)
    expected = (before.spread / unit) ** 2
    spread = math.sqrt(expected + _trust(expected, variance_error) * (variance - expected)) * unit
    return replace(before, center=center, error=error, spread=spread)


def _trust(error_before: float, error_now: float) -> float:
    """Returns the weight of a new measurement beside an earlier one."""
    return error_before**2 / (error_before**2 + error_now**2)
