"""Finds how to scale a column of numbers, so that a few outliers do not flatten the rest."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from tailorfed.data.encode.table_encoder import Scaling
from tailorfed.data.survey.histogram import Histogram, plain, tail_of
from tailorfed.data.survey.inquiry import Inquiry, Terms, Total, together
from tailorfed.data.survey.questions import Moments

_FENCE = 1.5  # times the span of the bulk, beyond that span
_HEAVY_TAIL = 8  # how many times longer than the other a tail must be


def varies(histogram: Histogram, terms: Terms) -> bool:
    """Returns whether enough people differ from the commonest value."""
    return bool(Total(np.array(histogram.outside_largest)).enough(terms.fewest))


def find_scalings(
    column: str, kind: Literal["number", "date"], histogram: Histogram, terms: Terms
) -> Inquiry[tuple[Scaling, ...]]:
    """Finds a column's scalings. A constant has none, and a long tail adds a logarithmic one."""
    if not varies(histogram, terms):
        return ()
    inquiries = [standardize(column, kind, histogram, *fences(histogram, tail_of(histogram, terms.fewest)))]
    if kind == "number" and (knee := _knee(histogram)):
        low, high = histogram.span(terms.fewest)
        reach = 16 * max(abs(low), abs(high))
        inquiries.append(standardize(column, kind, histogram, -reach, reach, knee))
    scalings = yield from together(*inquiries)
    return tuple(filter(None, scalings)) if scalings[0] else ()


def fences(histogram: Histogram, tail: float) -> tuple[float, float]:
    """Returns the limits to which outliers are clipped."""
    first, last = histogram.inner_ranges(tail)
    low, high = histogram.span(tail)
    spread = high - low
    people = np.array(histogram.people)
    people[first] = 0
    if first == last and people.any():  # nearly all have one value, so the others set the scale
        edges = np.array(histogram.edges)
        distances = np.maximum(np.abs(edges[:-1] - low), np.abs(edges[1:] - low))
        spread = max(spread, float(np.quantile(distances, 0.5, weights=people, method="inverted_cdf")))
    spread = spread or 1.0
    return low - _FENCE * spread, high + _FENCE * spread


def standardize(
    column: str,
    kind: Literal["number", "date"],
    histogram: Histogram,
    low: float,
    high: float,
    knee: float | None = None,
) -> Inquiry[Scaling | None]:
    """Finds the scaling of the clipped values, or None if they do not vary."""
    center, scale = yield from _moments(column, kind, histogram, low, high, knee)
    return Scaling(center=center, scale=scale, knee=knee) if scale else None


def find_mean_and_scale(column: str, histogram: Histogram, terms: Terms) -> Inquiry[tuple[float, float]]:
    """Finds the mean and scale of a target or a signal. A constant's scale is 0.

    Rare peaks matter in those, so only the most extreme values are clipped.
    """
    tail = tail_of(histogram, terms.fewest, share=0.01)
    if varies(histogram, terms):
        return (yield from _moments(column, "number", histogram, *fences(histogram, tail)))
    at = int(np.argmax(histogram.people))
    mean, _ = yield from _moments(column, "number", histogram, histogram.edges[at], histogram.edges[at + 1])
    return plain(mean), 0.0


def _moments(
    column: str,
    kind: Literal["number", "date"],
    histogram: Histogram,
    low: float,
    high: float,
    knee: float | None = None,
) -> Inquiry[tuple[float, float]]:
    """Finds the mean and standard deviation of the values, clipped to `low` and `high`."""
    low, center, high = _bent(np.array([low, histogram.quantiles(0.5)[0], high]), knee).tolist()
    center = min(max(center, low), high)
    radius = max(center - low, high - center)
    limits = {"low": (low - center) / radius, "high": (high - center) / radius}
    (total,) = yield [Moments(column=column, kind=kind, center=center, radius=radius, knee=knee, **limits)]
    rows, first, second = total.values.tolist()
    mean = first / rows if rows > 0 else 0.0
    variance = second / rows - mean**2 if rows > 0 else 0.0
    is_constant = variance < 1e-9 / max(rows, 1)  # but for the rounding of the answers
    return center + radius * mean, 0.0 if is_constant else radius * math.sqrt(variance)


def _bent(values: np.ndarray, knee: float | None) -> np.ndarray:
    return values if knee is None else np.arcsinh(values / knee)


def _knee(histogram: Histogram) -> float | None:
    """Returns where a logarithmic input turns linear, if the column needs one."""
    low, middle, high = histogram.quantiles(0.05, 0.5, 0.95)
    shorter, longer = sorted((middle - low, high - middle))
    sizes = histogram.sizes()
    if not sizes or np.count_nonzero(histogram.people) < 8 or histogram.total < 50 or longer < _HEAVY_TAIL * shorter:
        return None
    return max(sizes.quantiles(0.1)[0], 1e-100)


def usual_range(histogram: Histogram, fewest: int) -> tuple[float, float]:
    """Returns round numbers around all but the most extreme few people."""
    low, high = histogram.span(fewest)
    if low == high:
        return low, high
    digits = -math.floor(math.log10((high - low) / 5))
    step = 10.0**-digits
    return round(math.floor(low / step) * step, digits), round(math.ceil(high / step) * step, digits)
