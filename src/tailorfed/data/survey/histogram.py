"""Counts the people in each of a few wide ranges, and finds suitable ranges."""

from __future__ import annotations

import math
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from tailorfed.data.survey.inquiry import Inquiry, Terms, Total
from tailorfed.data.survey.questions import Moments, Ranges, Sent

_TAIL = 0.05
_PIECES = 8  # that a range is split into, and that the middle nine tenths should span
_ZOOMS = 3
_CLOSER_LOOKS = 3
_ZERO = 1e-100


class Histogram(Sent):
    """The number of people between each two edges."""

    edges: tuple[float, ...]
    people: tuple[float, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.edges) != len(self.people) + 1 or min(self.people, default=-1) < 0 or min(np.diff(self.edges)) <= 0:
            raise ValueError("the ranges and their counts do not fit")
        return self

    @classmethod
    def of(cls, edges: np.ndarray, people: np.ndarray) -> Histogram:
        """Makes a histogram in which neighbouring empty ranges are joined."""
        filled = people > 0
        kept = np.concatenate([[True], filled[:-1] | filled[1:], [True]])
        return cls(edges=tuple(edges[kept].tolist()), people=tuple(people[kept[:-1]].tolist()))

    @property
    def total(self) -> float:
        return math.fsum(self.people)

    @property
    def outside_largest(self) -> float:
        """The people who are not in the fullest range."""
        return self.total - max(self.people)

    def inner_ranges(self, tail: float) -> tuple[int, int]:
        """Returns the first and last range that remain when nearly `tail` people are left out at each end."""
        tail = min(tail, self.total / 2) * (1 - 1e-3)
        first = np.searchsorted(np.cumsum(self.people), tail)
        last = len(self.people) - 1 - np.searchsorted(np.cumsum(self.people[::-1]), tail)
        return int(first), int(last)

    def span(self, tail: float) -> tuple[float, float]:
        """Returns the outer edges of `inner_ranges`.

        A range that was too empty to split counts for its inner part only.
        """
        first, last = self.inner_ranges(tail)
        low = self.edges[first]
        high = self.edges[last + 1]
        if first < last and plain(self.edges[first + 1]) < 0 and low == 16 * self.edges[first + 1]:
            low /= 8
        if first < last and plain(self.edges[last]) > 0 and high == 16 * self.edges[last]:
            high /= 8
        return plain(low), plain(high)

    def quantiles(self, *shares: float) -> list[float]:
        """Returns the quantiles, as if each range's people were spread evenly."""
        ends = np.cumsum(self.people)
        found = []
        for share in shares:
            at = int(np.searchsorted(ends, share * ends[-1]))
            above = (ends[at] - share * ends[-1]) / self.people[at]
            found.append(plain(self.edges[at + 1] - above * (self.edges[at + 1] - self.edges[at])))
        return found

    def sizes(self) -> Histogram | None:
        """Returns the histogram of the absolute values that are not zero."""
        edges = np.array(self.edges)
        people = np.array(self.people)
        near = np.minimum(np.abs(edges[:-1]), np.abs(edges[1:]))
        far = np.maximum(np.abs(edges[:-1]), np.abs(edges[1:]))
        kept = (people > 0) & (far > _ZERO) & (near < far)
        if not kept.any():
            return None
        new = np.unique([*near[kept], *far[kept]])
        below = (np.clip((new[:, None] - near[kept]) / (far - near)[kept], 0, 1) * people[kept]).sum(axis=1)
        return Histogram.of(new, np.maximum(np.diff(below), 0))


def plain(value: float) -> float:
    """Returns 0 for the edges of the range around zero, and any other value as it is."""
    return float(value) if abs(value) > _ZERO else 0.0


def tail_of(histogram: Histogram, fewest: int, share: float = _TAIL) -> float:
    """Returns how many people at each end do not belong to the bulk."""
    return max(share * histogram.total, fewest / 2)


def find_histogram(column: str, kind: Literal["number", "date"], terms: Terms) -> Inquiry[Histogram | None]:
    """Starts from very wide ranges, and splits those with enough people until the bulk spans about eight.

    None if too few people have a value.
    """
    part = Ranges(column=column, kind=kind)
    found = None
    for _ in range(_ZOOMS + 1):
        (total,) = yield [part]
        people = np.maximum(total.values, 0)
        if not Total(people.sum(keepdims=True)).enough(terms.fewest)[0] or (found and people.sum() < found.total / 2):
            break
        found = Histogram.of(part.bounds, people)
        edges = _finer(found, kind == "number", terms.fewest)
        if len(edges) == len(found.edges):
            break
        part = Ranges(column=column, kind=kind, edges=edges)
    if found and found.outside_largest < terms.fewest:
        return (yield from _look_closer(column, kind, found))
    return found


def _look_closer(column: str, kind: Literal["number", "date"], found: Histogram) -> Inquiry[Histogram]:
    """Zooms in where nearly all lie in one range. They may still vary, as the seconds within a day do."""
    at = int(np.argmax(found.people))
    radius = (found.edges[at + 1] - found.edges[at]) / 2
    if not plain(radius):  # zero's own range
        return found
    center = found.edges[at] + radius
    for _ in range(_CLOSER_LOOKS):
        (total,) = yield [Moments(column=column, kind=kind, center=center, radius=radius, low=-1, high=1)]
        mean, square = total.values[1:] / max(total.values[0], 1)
        center = center + radius * mean
        scale = radius * math.sqrt(max(square - mean**2, 0))
        if scale > 1e-4 * radius:
            edges = np.unique(center + scale * np.linspace(-4.25, 4.25, 18))
            (total,) = yield [Ranges(column=column, kind=kind, edges=tuple(edges.tolist()))]
            return Histogram.of(edges, np.maximum(total.values, 0))
        radius /= 1_000
    return found


def _finer(histogram: Histogram, by_ratio: bool, fewest: int) -> tuple[float, ...]:
    edges = histogram.edges
    first, last = histogram.inner_ranges(tail_of(histogram, fewest))
    spread = max(edges[last] - edges[first + 1], 0)  # the bulk is at least so wide
    new = list(edges)
    for at, people in enumerate(histogram.people):
        low = edges[at]
        high = edges[at + 1]
        if people < fewest or not (plain(low) or plain(high)):
            continue
        pieces = _PIECES
        if by_ratio and low * high > 0 and max(low / high, high / low) > 2:
            new += [low * 2 ** (math.log2(high / low) * piece / pieces) for piece in range(1, pieces)]
        elif people >= 2 * fewest and first <= at <= last and high - low > 2 * spread / _PIECES:
            pieces = min(pieces, int(_PIECES * (high - low) / spread)) if spread else pieces
            new += [low + (high - low) * piece / pieces for piece in range(1, pieces)]
    return tuple(sorted(set(new)))
