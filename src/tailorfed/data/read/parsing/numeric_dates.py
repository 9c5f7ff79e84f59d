"""Finds dates that a table holds as plain numbers or as periods, in one column or in several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from tailorfed.data.names import column_names
from tailorfed.data.read.files.cells import matching
from tailorfed.data.read.parsing.dates import PERIOD, read_dates
from tailorfed.data.read.parsing.plain_column import PlainColumn

_DAY = 86_400
YEAR = 365.2425 * _DAY
_RANGES = {"year": (1900, 2100), "quarter": (1, 4), "month": (1, 12), "week": (0, 53), "day": (1, 31), "hour": (0, 24)}
_PART_OF_A_YEAR = {"week": 1 / 54, "quarter": 1 / 4}  # weeks are numbered from 0 or 1, up to 53
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FEWEST_DAYS = 10  # so many numbers do not all spell a day by chance


def dates_in_numbers(columns: Sequence[PlainColumn]) -> Iterator[PlainColumn]:
    """Yields dates written as 20240131, as years with decimals or as Unix times.

    Only the column's name tells the last two from amounts and IDs.
    """
    for column in columns:
        if column.kind == "number" and len(column.distinct) and (seconds := _seconds(column)) is not None:
            yield PlainColumn(column.name, "date", seconds)


def _seconds(column: PlainColumn) -> np.ndarray | None:
    low, high = column.distinct[[0, -1]]
    if low >= 1900_00_00 and high < 2100_00_00 and column.is_whole and len(column.distinct) >= _FEWEST_DAYS:
        days = pd.to_datetime(column.distinct.astype(np.int64).astype(str), format="%Y%m%d", errors="coerce")
        if not days.hasnans and column_names.hint(column.name) not in ("person", "id"):
            return np.interp(column.numbers, column.distinct, days.as_unit("s").asi8)
    if not column_names.is_time(column.name):
        return None
    if low >= 1900 and high < 2100 and not column.is_whole:
        return (column.numbers - 1970) * YEAR
    for per_second in (1, 1000):
        if low >= 6e8 * per_second and high < 4e9 * per_second:
            return column.numbers / per_second
    return None


def dates_in_periods(columns: Sequence[PlainColumn]) -> Iterator[PlainColumn]:
    """Yields months, quarters and weeks, such as 202401, 2024Q1 and 2024-W05.

    Only the column's name tells the first from a postcode.
    """
    for column in columns:
        if _lies_within(column, 1900_01, 2099_12) and column_names.is_period(column.name):
            values = column.distinct
            texts = pa.array(column.distinct.astype(np.int64).astype(str).tolist())
        elif column.texts and matching(pa.array(column.texts[:1]), PERIOD).all():
            values = np.arange(len(column.texts))
            texts = pa.array(column.texts)
        else:
            continue
        if matching(texts, PERIOD).all():
            seconds = np.append(read_dates(texts, numbers_too=True)[0], np.nan)
            yield PlainColumn(column.name, "date", seconds[np.searchsorted(values, column.numbers)])


def dates_in_parts(columns: Sequence[PlainColumn]) -> Iterator[PlainColumn]:
    """Yields dates joined from a year and its week, quarter or month, the last perhaps with a day and an hour."""
    subjects: dict[str, dict[str, PlainColumn]] = {}
    for column in columns:
        if named := column_names.calendar_part(column.name):
            part, subject = named
            numbered = _month_numbers(column) if part == "month" and column.kind == "category" else column
            if _lies_within(numbered, *_RANGES[part]):
                subjects.setdefault(subject, {}).setdefault(part, numbered)
    for parts in (parts for parts in subjects.values() if "year" in parts):
        if "month" in parts:
            yield _joined(parts)
        elif parts.keys() & _PART_OF_A_YEAR:
            part = "week" if "week" in parts else "quarter"
            years = parts["year"].numbers - 1970 + (parts[part].numbers - 1) * _PART_OF_A_YEAR[part]
            yield PlainColumn(f"{parts['year'].name}, {parts[part].name}", "date", years * YEAR)


def _lies_within(column: PlainColumn, low: int, high: int) -> bool:
    values = column.distinct
    return column.kind == "number" and column.is_whole and len(values) > 0 and low <= values[0] and values[-1] <= high


def _joined(found: dict[str, PlainColumn]) -> PlainColumn:
    months = (found["year"].numbers - 1970) * 12 + found["month"].numbers - 1
    starts = np.nan_to_num(months).astype("datetime64[M]").astype("datetime64[s]").astype(np.float64)
    seconds = np.where(np.isnan(months), np.nan, starts)
    used = ["year", "month"]
    for part, first, length in (("day", 1, _DAY), ("hour", 0, _DAY / 24)):
        if part not in found:
            break
        seconds += np.nan_to_num(found[part].numbers - first) * length
        used.append(part)
    return PlainColumn(", ".join(found[part].name for part in used), "date", seconds)


def _month_numbers(column: PlainColumn) -> PlainColumn:
    """Turns English names of months, such as `July` or `JUL`, into numbers."""
    names = [text[:3].casefold() for text in column.texts]
    if not set(names) <= set(_MONTHS):
        return column
    numbers = np.array([*(_MONTHS.index(name) + 1 for name in names), np.nan])
    return PlainColumn(column.name, "number", numbers[np.nan_to_num(column.numbers, nan=-1).astype(np.int64)])
