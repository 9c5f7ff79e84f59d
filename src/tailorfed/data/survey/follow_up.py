"""Surveys when events and censorings fall. Each range that is kept holds enough people, and has round edges."""

from __future__ import annotations

import numpy as np

from tailorfed.data.survey.histogram import Histogram, find_histogram, plain
from tailorfed.data.survey.inquiry import Inquiry, Terms, together
from tailorfed.data.survey.pooling import pooled_where_safe
from tailorfed.data.survey.questions import TARGET, Habits, Moments
from tailorfed.tasks.follow_up import FollowUp, TimeRanges

_ROUNDING = 0.01  # of people who are shared out among ranges


def times_to_survey(times: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Returns the counted rows' times, a trifle earlier, so that a range holds its upper edge and not its lower."""
    return np.where(is_counted, times * (1 - 1e-9), np.nan)


def find_follow_up(of_events: str, of_censored: str, terms: Terms) -> Inquiry[FollowUp | None]:
    """Surveys these two columns of `times_to_survey`. It gives None if too few people's events may be told."""
    if terms.is_noisy:  # the mean and spread of the times must do
        return None
    columns = (of_events, of_censored)
    is_whole, *found = yield from together(
        _are_whole(), *(pooled_where_safe(column, "number", terms, _find_times(column, terms)) for column in columns)
    )
    events, censored = (times and _without_small_cells(times[0], times[1], terms.fewest, is_whole) for times in found)
    return None if events is None else FollowUp(events=events, censored=censored, is_whole=is_whole)


def _are_whole() -> Inquiry[bool]:
    (total,) = yield [Habits(column=TARGET, kind="number")]
    rows, *_, fractions, _ = total.values
    return bool(rows > 0.5 > fractions)


def _find_times(column: str, terms: Terms) -> Inquiry[tuple[Histogram, float] | None]:
    histogram = yield from find_histogram(column, "number", terms)
    if histogram is None:
        return None
    # Members round their counts in ranges down, which would make events seem rarer than they are.
    (total,) = yield [Moments(column=column, center=0, radius=1, low=0, high=0)]
    return histogram, float(total.values[0])


def _without_small_cells(histogram: Histogram, rows: float, fewest: int, is_whole: bool) -> TimeRanges | None:
    """Joins ranges until each has enough people or none. Those who are left over count in a neighbouring range."""
    enough = fewest - _ROUNDING
    edges = [0.0]
    counts: list[float] = []
    waiting = 0.0
    limits = (np.floor(histogram.edges) if is_whole else np.array(histogram.edges)).tolist()
    for low, high, people in zip(limits, limits[1:], histogram.people, strict=False):
        is_gap = not waiting or people >= enough  # a full range keeps its own edges, however narrow it is
        waiting += people
        if not people or plain(high) <= edges[-1]:
            continue
        if is_gap and plain(low) > edges[-1] and waiting >= enough:
            edges.append(low)
            counts.append(0)
        if waiting >= enough:
            edges.append(high)
            counts.append(waiting)
            waiting = 0
    if not counts:
        return None
    counts[-1] += waiting
    scale = max(rows / sum(counts), 1)
    return TimeRanges(edges=tuple(edges), rows=tuple(round(count * scale, 1) for count in counts))
