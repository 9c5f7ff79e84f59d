"""Reads dates and times as people write them, both day first and month first.

`strptime` and pandas do the parsing. The shapes here say what counts as a date at all, because a lenient parser also
takes codes, version numbers and ranges for dates.
"""

from __future__ import annotations

import calendar
import datetime
import functools
import math
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tailorfed.data.encode.table_encoder import SECONDS_A_DAY
from tailorfed.data.read.files.cells import matching

DATE_AS_NUMBER = r"[1-5]\d{4}(?:[.,]\d+)?|(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
# A month, a quarter or a week: 202401, 2024M01, 2024Q1, Q1 2024, 2024-W05.
PERIOD = r"(?:19|20)\d\d(?:M?(?:0[1-9]|1[0-2])|[- /]?(?:Q[1-4]|W(?:0?[1-9]|[1-4]\d|5[0-3])))|Q[1-4][- /](?:19|20)\d\d"
# A column that is known to hold dates may also have years, with or without decimals, and Unix times.
_ANY_NUMBER = rf"{DATE_AS_NUMBER}|{PERIOD}|(?:(?:19|20)\d\d|(?:[6-9]\d{{8}}|[1-3]\d{{9}})(?:\d{{3}})?)(?:[.,]\d+)?"
_ONLY_QUOTES = "[=\"'#\\[\\]\u2018\u2019\u201c\u201d]*"
# Databases and logs put quotes or brackets around dates. ="..." or a leading ' keeps a spreadsheet from changing them.
_OPENING = "(?:=?\"|['#\\[\u2018\u201c])?"
_CLOSING = "[\"'#\\]\u2019\u201d]?"
_DATE_AND_CLOCK = rf"(?is)^{_OPENING}(?P<date>.*?)(?:(?:\b|,? +|T)(?P<clock>[0-9]{{1,2}}:[0-9]{{2}}.*?))?{_CLOSING}$"
# These put compact ISO 8601, SAS's datetime and C's ctime into the form "date clock".
_REARRANGED = (
    (r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)Z?$", r"\1-\2-\3 \4:\5:\6"),
    (r"^(\d\d[A-Za-z]{3}\d{4}):", r"\1 "),
    (r"^([A-Za-z]{3} [A-Za-z]{3} [ \d]?\d) ([\d:]{8}) (\d{4})$", r"\1 \3 \2"),
)

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: str(n) for n, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 4, None)}
_MONTH = f"(?:{'|'.join(_MONTH_NUMBERS)})"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_FIELD = re.compile(r"\d+|[a-z]{3,}")
# Each shape, with the order of its fields if the day comes first, and if the month does.
_SHAPES = tuple(
    (re.compile(shape), day_first, month_first or day_first)
    for shape, day_first, month_first in (
        (r"\d{4}([-/.])\d\d?\1\d\d?|\d{4}[年년.] ?\d\d?[月월.] ?\d\d?[日일.]", "%Y %m %d", None),
        (r"\d\d?([-/.])\d\d?\1\d{4}", "%d %m %Y", "%m %d %Y"),
        (r"\d\d?([-/])\d\d?\1\d\d|\d\d\.\d\d\.\d\d", "%d %m %y", "%m %d %y"),  # 1.2.10 is a version number.
        (r"(?:19|20)\d\d[-/]\d\d", "%Y %m", None),
        (rf"{_DAY}[-. /]*{_MONTH}[-., /]*\d{{4}}", "%d %m %Y", None),
        (rf"{_DAY}[-. /]*{_MONTH}[-., /]*\d\d", "%d %m %y", None),
        (rf"{_MONTH}[-. /]+{_DAY}[-, /]+\d{{4}}", "%m %d %Y", None),
        (rf"{_MONTH}[-. /]+\d{{4}}", "%m %Y", None),
        (rf"\d{{4}}[- /]{_MONTH}[- /]\d\d?", "%Y %m %d", None),
    )
)
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:[ap]m)?(?:[-+]\d\d(?::?\d\d)?)?"
_CLOCK_FORMATS = (
    "ISO8601",
    *(f"%Y-%m-%d %I:%M{seconds}%p{zone}" for zone in ("", "%z") for seconds in ("", ":%S", ":%S.%f")),
)
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_SPREADSHEET_EPOCH = 25_569  # the day number of 1970-01-01
_LONGEST_DATE = 40


def read_dates(texts: pa.Array, *, numbers_too: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Returns the seconds since 1970 in UTC, read day first and read month first. NaN is no date.

    Args:
        texts: The cells. A time of day alone falls on 1970-01-01.
        numbers_too: Also read periods, years, Unix times and a spreadsheet's day numbers.

    Examples:
        >>> read_dates(pa.array(["02/01/1970", "13/01/1970 1:00 am"]))
        (array([  86400., 1040400.]), array([2678400.,      nan]))
    """
    plain = texts
    for pattern, replacement in _REARRANGED:
        plain = pc.replace_substring_regex(plain, pattern, replacement)
    parts = pc.extract_regex(plain, _DATE_AND_CLOCK)
    dates = parts.field("date").dictionary_encode()
    clocks = parts.field("clock").dictionary_encode()
    days = np.array([_days(text[: _LONGEST_DATE + 1]) for text in dates.dictionary.to_pylist()]).reshape(-1, 2)
    seconds = _seconds_of_day(clocks.dictionary)
    moments = days[dates.indices.to_numpy()] * SECONDS_A_DAY + seconds[clocks.indices.to_numpy(), None]
    moments[matching(texts, _ONLY_QUOTES)] = np.nan
    if numbers_too:
        numbers = np.flatnonzero(matching(texts, _ANY_NUMBER))
        moments[numbers] = np.array([_from_number(text) for text in texts.take(numbers).to_pylist()])[:, None]
    return moments[:, 0], moments[:, 1]


@functools.lru_cache(maxsize=1 << 13)  # The pieces of a stream have the same days again and again.
def _days(text: str) -> tuple[float, float]:
    """Returns the days since 1970, read day first and read month first."""
    if not text:
        return 0.0, 0.0
    text = _WEEKDAY.sub("", text.lower())
    for shape, day_first, month_first in _SHAPES:
        if shape.fullmatch(text):
            fields = " ".join(_MONTH_NUMBERS.get(field, field) for field in _FIELD.findall(text))
            day = _parse_day(fields, day_first)
            # Nobody who writes dots puts the month first.
            if day_first == month_first or ("." in text and not math.isnan(day)):
                return day, day
            return day, _parse_day(fields, month_first)
    return math.nan, math.nan


def _parse_day(text: str, format: str) -> float:
    try:
        return float(datetime.datetime.strptime(text, format).toordinal() - _EPOCH)
    except ValueError:
        return math.nan


def _seconds_of_day(clocks: pa.Array) -> np.ndarray:
    """Returns the seconds from midnight in UTC. An empty text is midnight."""
    seconds = np.where(pc.binary_length(clocks).to_numpy() == 0, 0.0, np.nan)
    if not np.isnan(seconds).any():
        return seconds
    clocks = pc.replace_substring(pc.utf8_lower(clocks), ",", ".")
    clocks = pc.replace_substring_regex(clocks, r"[\s\pZ]|z|utc|gmt", "")
    ends_the_day = matching(clocks, "24:.*")  # Weather services write midnight so.
    clocks = pc.replace_substring_regex(clocks, "^24:", "00:")
    unread = np.flatnonzero(matching(clocks, _CLOCK))
    for format in _CLOCK_FORMATS:
        if not len(unread):
            break
        texts = ["1970-01-01 " + clock for clock in clocks.take(unread).to_pylist()]
        moments = pd.to_datetime(texts, format=format, utc=True, errors="coerce")
        seconds[unread] = (moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1)
        unread = unread[moments.isna()]
    return seconds + ends_the_day * SECONDS_A_DAY


def seconds_of_number(text: str) -> float:
    """Returns what `read_dates` makes of one number or period, or NaN if the text is neither."""
    return _from_number(text) if re.fullmatch(_ANY_NUMBER, text, re.ASCII) else math.nan


def _from_number(text: str) -> float:
    """Returns the seconds since 1970 of a text that `_ANY_NUMBER` matches."""
    if re.fullmatch(PERIOD, text):
        return _start_of_period(text) * SECONDS_A_DAY
    if len(text) == 8 and text.isdecimal():
        return _parse_day(text, "%Y%m%d") * SECONDS_A_DAY
    number = float(text.replace(",", "."))
    if number < 2100:
        days_that_year = 365 + calendar.isleap(int(number))
        return (_parse_day(text[:4], "%Y") + round(number % 1 * days_that_year)) * SECONDS_A_DAY
    if number >= 6e8:
        return number / 1000 if number >= 6e11 else number  # Unix time, in milliseconds or seconds
    return round((number - _SPREADSHEET_EPOCH) * SECONDS_A_DAY)


def _start_of_period(text: str) -> float:
    """Returns the first day of a month, quarter or week, in days since 1970."""
    year, rest = (text[-4:], text[:2]) if text[0] == "Q" else (text[:4], text[4:].lstrip("- /"))
    number = int(rest.lstrip("MQW"))
    if rest[0] == "W":
        return _parse_day(f"{year} 1 1", "%G %V %u") + 7 * (number - 1)
    month = 3 * number - 2 if rest[0] == "Q" else number
    return _parse_day(f"{year} {month}", "%Y %m")
