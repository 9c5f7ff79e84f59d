"""Dates and times as people write them, read day first and month first."""

from __future__ import annotations

import calendar
import datetime
import math
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorfed.data.encode.table_encoder import SECONDS_A_DAY
from tailorfed.data.read.parsing.cells import matching

DATE_AS_NUMBER = r"[1-5]\d{4}(?:[.,]\d+)?|(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
# A month, a quarter or a week: 202401, 2024M01, 2024Q1, Q1 2024, 2024-W05.
PERIOD = r"(?:19|20)\d\d(?:M?(?:0[1-9]|1[0-2])|[- /]?(?:Q[1-4]|W(?:0?[1-9]|[1-4]\d|5[0-3])))|Q[1-4][- /](?:19|20)\d\d"
# In a column that is known to hold dates: also those, years with or without decimals, and Unix times.
MOMENT_AS_NUMBER = rf"{DATE_AS_NUMBER}|{PERIOD}|(?:(?:19|20)\d\d|(?:[6-9]\d{{8}}|[1-3]\d{{9}})(?:\d{{3}})?)(?:[.,]\d+)?"
NO_DATE = "[=\"'#\\[\\]\u2018\u2019\u201c\u201d]*"  # quotes around nothing
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: n for n, name in enumerate(_MONTHS.split(), 1) for end in (3, 4, None)}
# Databases and logs put quotes or brackets around dates. ="..." or a leading ' keeps a spreadsheet from changing them.
_OPENING, _CLOSING = "(?:=?\"|['#\\[\u2018\u201c])?", "[\"'#\\]\u2019\u201d]?"
_DATE_AND_CLOCK = rf"(?is)^{_OPENING}(?P<date>.*?)(?:(?:\b|,? +|T)(?P<clock>[0-9]{{1,2}}:[0-9]{{2}}.*?))?{_CLOSING}$"
_CLOCK = re.compile(
    r"(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?\s?([ap]m)?\s?(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?", re.I
)
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)")
_YEAR_AND_MONTH = re.compile(r"((?:19|20)\d\d)[-/](\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_NAMED_MONTH = (
    re.compile(r"(?P<day>\d\d?)(?:st|nd|rd|th)?[-. /]*(?P<month>[a-z]+)[-., /]*(?P<year>\d{4}|\d\d)"),
    re.compile(r"(?P<month>[a-z]+)[-. /]+(?:(?P<day>\d\d?)(?:st|nd|rd|th)?[-, /]+)?(?P<year>\d{4})"),
    re.compile(r"(?P<year>\d{4})[- /](?P<month>[a-z]+)[- /](?P<day>\d\d?)"),
)
# Of China and Japan, Korea, ISO 8601 without separators, SAS, and C's ctime.
_DAY_FORMATS = ("%Y年%m月%d日", "%Y년 %m월 %d일", "%Y. %m. %d.")
_MOMENT_FORMATS = ("%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ", "%d%b%Y:%H:%M:%S", "%a %b %d %H:%M:%S %Y")
_LIKE_THOSE_MOMENTS = r"\d{8}T\d{6}Z?|\d\d[A-Za-z]{3}\d{4}:[0-9:]{8}|[A-Za-z]{3} [A-Za-z]{3} [0-9 :]{15,16}"
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_SPREADSHEET_EPOCH = 25_569  # the day number of 1970-01-01
_LONGEST = 40
_CENTURY_TURNS_AT = 69  # as in POSIX: 68 is 2068, and 69 is 1969


def read_dates(texts: pa.Array, *, numbers_too: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Seconds since 1970 in UTC, read day first and month first; NaN where that is no date.

    A time of day alone falls on 1970-01-01. `numbers_too` also reads what `MOMENT_AS_NUMBER` matches.
    """
    parts = pc.extract_regex(texts, _DATE_AND_CLOCK)
    dates, clocks = (parts.field(part).dictionary_encode() for part in ("date", "clock"))
    days = np.array([_days(text) for text in dates.dictionary.to_pylist()]).reshape(-1, 2)
    seconds = np.array([_seconds(text) for text in clocks.dictionary.to_pylist()], dtype=np.float64)
    moments = days[dates.indices.to_numpy()] * SECONDS_A_DAY + seconds[clocks.indices.to_numpy(), None]
    moments[matching(texts, NO_DATE)] = np.nan
    others = np.flatnonzero(matching(texts, _LIKE_THOSE_MOMENTS))
    moments[others] = np.array([_by_format(text, _MOMENT_FORMATS) for text in texts.take(others).to_pylist()])[:, None]
    if numbers_too:
        numbers = np.flatnonzero(matching(texts, MOMENT_AS_NUMBER))
        moments[numbers] = np.array([_from_number(text) for text in texts.take(numbers).to_pylist()])[:, None]
    return moments[:, 0], moments[:, 1]


def _by_format(text: str, formats: tuple[str, ...]) -> float:
    for format in formats:
        with suppress(ValueError):
            return datetime.datetime.strptime(text, format).replace(tzinfo=datetime.UTC).timestamp()
    return math.nan


def _start_of_period(text: str) -> float:
    """In days since 1970."""
    year, rest = (text[-4:], text[:2]) if text[0] == "Q" else (text[:4], text[4:].lstrip("- /"))
    number = int(rest.lstrip("MQW"))
    if rest[0] == "W":
        return float(datetime.date.fromisocalendar(int(year), 1, 1).toordinal() - _EPOCH + 7 * (number - 1))
    return _day_number(year, 3 * number - 2 if rest[0] == "Q" else number, 1)


def _from_number(text: str) -> float:
    if re.fullmatch(PERIOD, text):
        return _start_of_period(text) * SECONDS_A_DAY
    if len(text) == 8 and text.isdecimal():
        return _day_number(text[:4], text[4:6], text[6:]) * SECONDS_A_DAY
    number = float(text.replace(",", "."))
    if number < 2100:
        days_that_year = 365 + calendar.isleap(int(number))
        return (_day_number(text[:4], 1, 1) + round(number % 1 * days_that_year)) * SECONDS_A_DAY
    if number >= 6e8:
        return number / 1000 if number >= 6e11 else number  # Unix time, in milliseconds or seconds
    return round((number - _SPREADSHEET_EPOCH) * SECONDS_A_DAY)


def _days(text: str) -> tuple[float, float]:
    if not text:
        return 0.0, 0.0
    if len(text) > _LONGEST:
        return math.nan, math.nan
    if found := _YEAR_LAST.fullmatch(text):
        first, separator, second, year = found.groups()
        if separator == "." and len(year) == 2 and len(first + second) < 4:
            return math.nan, math.nan  # a version number, such as 1.2.10
        day_first = _day_number(year, second, first)
        month_first = _day_number(year, first, second)
        if separator == "." and not math.isnan(day_first):
            return day_first, day_first  # nobody who writes dots puts the month first
        return day_first, month_first
    day = _unambiguous_day(_WEEKDAY.sub("", text.lower()))
    return day, day


def _unambiguous_day(text: str) -> float:
    if found := _YEAR_FIRST.fullmatch(text):
        return _day_number(found[1], found[3], found[4])
    if found := _YEAR_AND_MONTH.fullmatch(text):
        return _day_number(found[1], found[2], 1)
    for pattern in _NAMED_MONTH:
        if (found := pattern.fullmatch(text)) and found["month"] in _MONTH_NUMBERS:
            return _day_number(found["year"], _MONTH_NUMBERS[found["month"]], found["day"] or 1)
    return _by_format(text, _DAY_FORMATS) / SECONDS_A_DAY if text[:4].isdecimal() else math.nan


def _day_number(year: str, month: str | int, day: str | int) -> float:
    century = 0 if len(year) > 2 else 1900 if int(year) >= _CENTURY_TURNS_AT else 2000
    try:
        return float(datetime.date(century + int(year), int(month), int(day)).toordinal() - _EPOCH)
    except ValueError:
        return math.nan


def _seconds(text: str) -> float:
    if not text:
        return 0.0
    found = _CLOCK.fullmatch(text)
    if not found or int(found[1]) > (12 if found[4] else 24):
        return math.nan
    hour, minute, second, half, sign, zone_hours, zone_minutes = found.groups()
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    ahead = int(sign + "1") * (int(zone_hours) * 3600 + int(zone_minutes or 0) * 60) if sign else 0
    return hours * 3600 + int(minute) * 60 + float((second or "0").replace(",", ".")) - ahead
