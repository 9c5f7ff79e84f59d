"""How to scale a column of numbers, so that a few wild values do not flatten the rest."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from tailorfed.data.survey.histogram import Histogram, plain, tail_of
from tailorfed.data.survey.inquiry import Inquiry, Terms, Total, together
from tailorfed.data.survey.questions import Moments
from tailorfed.data.tables.encoder import Scaling

_FENCE = 1.5  # times the span of the bulk, beyond that span
_HEAVY_TAIL = 8  # how many times longer than the other a tail must be
ANY_SIZE = Scaling(center=0, scale=3, knee=1)  # for numbers of which nothing is known


def varies(histogram: Histogram, terms: Terms) -> bool:
    """Whether enough people differ from the commonest value. Under noise that cannot be seen, so it is assumed."""
    return terms.is_noisy or bool(Total(np.array(histogram.outside_largest)).enough(terms.fewest))


def find_scalings(
    column: str, kind: Literal["number", "date"], histogram: Histogram, terms: Terms
) -> Inquiry[tuple[Scaling, ...]]:
    """Nothing for a constant. A long tail adds a logarithmic input, in which the bulk is spread out."""
    if not varies(histogram, terms):
        return ()
    if terms.is_noisy and kind == "number" and (octaves := _unsplit_octaves(histogram)):
        scaling = yield from standardize(column, kind, histogram, *octaves)
        return (scaling,) if scaling else ()
    inquiries = [standardize(column, kind, histogram, *fences(histogram, tail_of(histogram, terms.fewest), terms))]
    if kind == "number" and (knee := _knee(histogram)):
        low, high = histogram.span(terms.fewest)
        reach = 16 * max(abs(low), abs(high))
        inquiries.append(standardize(column, kind, histogram, -reach, reach, knee))
    scalings = yield from together(*inquiries)
    return tuple(filter(None, scalings)) if scalings[0] else ()


def _unsplit_octaves(histogram: Histogram) -> tuple[float, float, float] | None:
    """Limits and a knee, where noise has left only the order of magnitude. Values lie evenly in its logarithm."""
    sizes = histogram.sizes()
    if sizes is None:
        return None
    edges = np.array(sizes.edges)
    if not (edges[1:] == 16 * edges[:-1])[np.array(sizes.people) > 0].all():
        return None
    filled = np.flatnonzero(histogram.people)
    low, high = plain(histogram.edges[filled[0]]), plain(histogram.edges[filled[-1] + 1])
    return _with_zero(low), high, sizes.edges[0]


def _with_zero(low: float) -> float:
    """Flags and counts often have zeros that the noise has hidden."""
    return 0.0 if low == 1 else low


def fences(histogram: Histogram, tail: float, terms: Terms) -> tuple[float, float]:
    """Values beyond these count as if they lay on them. Noise grows with their distance, so under it they are close."""
    first, last = histogram.inner_ranges(tail)
    low, high = histogram.span(tail)
    spread = high - low
    if terms.is_noisy and spread:
        return _with_zero(low), high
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
    """None if the clipped values do not vary."""
    center, scale = yield from _moments(column, kind, histogram, low, high, knee)
    return Scaling(center=center, scale=scale, knee=knee) if scale else None


def find_mean_and_scale(column: str, histogram: Histogram, terms: Terms) -> Inquiry[tuple[float, float]]:
    """For a target or signal, whose rare peaks matter, only the wildest are clipped. A constant's scale is 0."""
    tail = tail_of(histogram, terms.fewest, share=0.01)
    if varies(histogram, terms):
        return (yield from _moments(column, "number", histogram, *fences(histogram, tail, terms)))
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
    """The mean and standard deviation of the values, clipped to `low` and `high`."""
    low, center, high = _bent(np.array([low, histogram.quantiles(0.5)[0], high]), knee).tolist()
    center = min(max(center, low), high)
    radius = max(center - low, high - center)
    limits = {"low": (low - center) / radius, "high": (high - center) / radius}
    (total,) = yield [Moments(column=column, kind=kind, center=center, radius=radius, knee=knee, **limits)]
    rows, first, second = total.values.tolist()
    mean = first / rows if rows > 0 else 0.0
    variance = second / rows - mean**2 if rows > 0 else 0.0
    if total.noise and rows < 5 * total.noise:
        return _from_ranges(histogram, knee)
    mean = min(max(mean, limits["low"]), limits["high"]) if total.noise else mean
    variance = max(variance, total.noise / max(rows, 1))  # a smaller one would be chance
    is_constant = variance < 1e-9 / max(rows, 1)  # but for the rounding of the answers
    return center + radius * mean, 0.0 if is_constant else radius * math.sqrt(variance)


def _from_ranges(histogram: Histogram, knee: float | None) -> tuple[float, float]:
    """As if each range's people were spread evenly."""
    edges = _bent(np.array(histogram.edges), knee)
    middles, widths = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
    center = float(np.average(middles, weights=histogram.people))
    scale = math.sqrt(np.average((middles - center) ** 2 + widths**2 / 12, weights=histogram.people))
    return plain(center), plain(scale) or 1.0


def _bent(values: np.ndarray, knee: float | None) -> np.ndarray:
    return values if knee is None else np.arcsinh(values / knee)


def _knee(histogram: Histogram) -> float | None:
    """Where a logarithmic input turns linear, if the column needs one."""
    low, middle, high = histogram.quantiles(0.05, 0.5, 0.95)
    shorter, longer = sorted((middle - low, high - middle))
    sizes = histogram.sizes()
    if not sizes or np.count_nonzero(histogram.people) < 8 or histogram.total < 50 or longer < _HEAVY_TAIL * shorter:
        return None
    return max(sizes.quantiles(0.1)[0], 1e-100)


def usual_range(histogram: Histogram, fewest: int) -> tuple[float, float]:
    """Round numbers around all but the most extreme few people."""
    low, high = histogram.span(fewest)
    if low == high:
        return low, high
    digits = -math.floor(math.log10((high - low) / 5))
    step = 10.0**-digits
    return round(math.floor(low / step) * step, digits), round(math.ceil(high / step) * step, digits)
