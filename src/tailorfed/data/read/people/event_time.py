"""Finds the column that holds the date of a row's event, as opposed to a date of birth."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tailorfed.data.names import column_names
from tailorfed.data.phrases import listed, shown
from tailorfed.data.read.parsing.numeric_dates import YEAR, dates_in_numbers, dates_in_parts, dates_in_periods
from tailorfed.data.read.parsing.plain_column import PlainColumn
from tailorfed.errors import InputError

_DAY = 86_400
_FEWEST_MOMENTS = 4
_MOST_MISSING = 0.2  # a date of death, say, is missing more often
_ALIKE = 0.9  # the rank correlation of dates that give the same order, as admission and discharge do


def find_event_time(
    columns: Sequence[PlainColumn], owners: np.ndarray, people: np.ndarray | None, origin: str
) -> PlainColumn | None:
    """Returns the event's column as dates, however the table writes them, or None.

    `people` numbers each row's person, if a column names them.
    """
    dates = [*(column for column in columns if column.kind == "date"), *dates_in_numbers(columns)]
    others = [*dates, *(column for column in columns if column.kind == "number")]

    def may_be_event(date: PlainColumn) -> bool:
        is_out = column_names.is_afterwards(date.name) or not _gives_order(date, owners)
        return not (is_out or _is_birth(date, others, owners, people))

    finest_first = (dates, dates_in_parts(columns), dates_in_periods(columns))
    events = next(filter(None, (list(filter(may_be_event, some)) for some in finest_first)), [])
    if people is not None:  # the visit, or else the enrolment
        visits = [event for event in events if not _is_constant_within(event, people)]
        events = visits or [event for event in events if _is_surely_event(event, owners, people)]
    if len(events) > 1:
        events = _likeliest(events, owners)
    if len(events) > 1:
        latest = max(events, key=lambda event: event.distinct[-1])  # and so no date of birth
        raise InputError(
            f"{origin} has several dates that could be when a row happened: {listed(event.name for event in events)}. "
            f"The test rows should be the latest, so name that date, as in --time {shown(latest.name)}, "
            "or split at random with --time none."
        )
    if events and _may_be_birth(events[0], owners, people):
        raise InputError(
            f"Column {shown(events[0].name)} of {origin} may hold dates of birth, or when each row happened. Add "
            f"--time {shown(events[0].name)} to test on the latest rows, or --time none if they are dates of birth."
        )
    return events[0] if events else None


def _gives_order(column: PlainColumn, owners: np.ndarray) -> bool:
    """Returns False for the date of the export, the day on which a site opened, and a time of day."""
    values = column.distinct
    if len(values) < _FEWEST_MOMENTS or np.isnan(column.numbers).mean() > _MOST_MISSING:
        return False
    is_clock = values[0] >= -_DAY and values[-1] <= 2 * _DAY
    is_mostly_one = pd.Series(column.numbers).value_counts(normalize=True).iloc[0] > 0.5
    return not (is_clock or is_mostly_one or _is_constant_within(column, owners))


def _is_constant_within(column: PlainColumn, groups: np.ndarray) -> bool:
    dates = pd.Series(column.numbers).groupby(groups).agg(["count", "min", "max"])
    several = dates[dates["count"] > 1]
    return len(several) >= 1 and bool((several["min"] == several["max"]).mean() >= 0.9)


def _years(column: PlainColumn) -> tuple[float, float]:
    """Returns the first and the last year, ignoring a few outliers."""
    first, last = 1970 + np.nanquantile(column.numbers, [0.02, 0.98]) / YEAR
    return first, last


def _is_in_file_order(column: PlainColumn, owners: np.ndarray) -> bool:
    """Returns whether the dates mostly rise, or mostly fall, within each client."""
    order = np.argsort(owners, kind="stable")
    steps = np.diff(column.numbers[order])[np.diff(owners[order]) == 0]
    rises = np.count_nonzero(steps > 0)
    falls = np.count_nonzero(steps < 0)
    return bool(max(rises, falls) >= max(0.9 * (rises + falls), 5))


def _is_surely_event(column: PlainColumn, owners: np.ndarray, people: np.ndarray | None) -> bool:
    changes = people is not None and not _is_constant_within(column, people)
    is_series = len(column.distinct) < 0.6 * len(owners) and people is None  # many rows share each date
    is_series = is_series and np.mean(np.diff(column.distinct) <= 1.1 * np.median(np.diff(column.distinct))) >= 0.8
    return bool(changes or is_series or column_names.is_event(column.name) or _is_in_file_order(column, owners))


def _is_birth(
    column: PlainColumn, columns: Sequence[PlainColumn], owners: np.ndarray, people: np.ndarray | None
) -> bool:
    if column_names.is_birth(column.name):
        return True
    if _is_surely_event(column, owners, people):
        return False
    first, last = _years(column)
    if last - first >= 20 and first < 1985:
        return True
    for other in columns:
        if other.kind == "number" and column_names.is_sex_or_age(other.name):
            if _correlation(column, other) < -_ALIKE:
                return True
        elif other.kind == "date" and len(other.distinct) > 1 and other is not column:
            years_later = (other.numbers - column.numbers)[~np.isnan(other.numbers - column.numbers)] / YEAR
            if len(years_later) and np.quantile(years_later, 0.02) >= 0 and np.median(years_later) >= 5:
                return True
    return False


def _may_be_birth(column: PlainColumn, owners: np.ndarray, people: np.ndarray | None) -> bool:
    first, last = _years(column)
    return (last - first >= 15 or last < 1985) and not _is_surely_event(column, owners, people)


def _correlation(first: PlainColumn, second: PlainColumn) -> float:
    """Returns the rank correlation of two columns."""
    ranks = pd.DataFrame({"first": first.numbers, "second": second.numbers}).corr(method="spearman")
    return float(ranks.to_numpy()[0, 1])


def _likeliest(events: list[PlainColumn], owners: np.ndarray) -> list[PlainColumn]:
    """Narrows the dates to one, unless they give different orders and nothing speaks for one of them."""

    def earliest(dates: list[PlainColumn]) -> list[PlainColumn]:
        first = min(dates, key=lambda date: (not column_names.is_event(date.name), np.nanmean(date.numbers)))
        return [first] if all(date is first or _correlation(first, date) >= _ALIKE for date in dates) else dates

    events = earliest(events)
    events = earliest([date for date in events if column_names.is_event(date.name)] or events)
    return earliest([date for date in events if _is_in_file_order(date, owners)] or events)
