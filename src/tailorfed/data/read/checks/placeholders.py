"""Finds numbers such as 999 and -9999, and dates such as 9999-12-31, which people write where they have no value."""

from __future__ import annotations

from typing import Any

import numpy as np

_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, *(10**digits - 1 for digits in range(5, 11)))
_LARGEST_INTEGERS = (32767, -32767, -32768, 65535, 2147483647, -2147483647, -2147483648)
_PLACEHOLDERS = np.array([-9, *_NINES, *(-value for value in _NINES), *_LARGEST_INTEGERS])
# Surveys give "refused" and "does not know" codes of their own: 97, 98 and 77, 88 beside 99.
_COMPANIONS = np.array(
    [
        code
        for digits in range(2, 7)
        for top in [10**digits - 1]
        for code in (top - 1, top - 2, top // 9 * 8, top // 9 * 7)
    ]
)
# The first and last days of databases, spreadsheets and Unix.
_DATES = np.array(
    [
        *("0001-01-01", "1753-01-01", "1800-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01"),
        *("2099-12-31", "2999-12-31", "9999-01-01", "9999-09-09", "9999-12-31"),
    ],
    dtype="datetime64[D]",
)


def find_placeholders(values: np.ndarray) -> list[Any]:
    """Returns the numbers or days that look like a placeholder, and lie far from all the column's other values."""
    return _among_dates(values) if values.dtype.kind == "M" else _among_numbers(values)


def _among_dates(days: np.ndarray) -> list[np.datetime64]:
    values = np.unique(days[~np.isnat(days)])
    is_code = np.isin(values, _DATES)
    others = values[~is_code]
    if len(others) < 2:
        return []
    gap = max(np.timedelta64(5 * 365, "D"), 10 * np.median(np.diff(others)))
    return [day for day in values[is_code] if not others[0] - gap <= day <= others[-1] + gap]


def _among_numbers(numbers: np.ndarray) -> list[float]:
    if not np.isin(numbers, _PLACEHOLDERS).any() and not np.isin(np.abs(numbers), _COMPANIONS).any():
        return []
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    is_companion = np.isin(np.abs(values), _COMPANIONS)
    is_code = np.isin(values, _PLACEHOLDERS) | is_companion
    others = values[~is_code]
    if len(others) < 2 or (others % 10 == 9).mean() > 0.5:  # prices such as 199, 499 and 999
        return []
    low = others[0]
    high = others[-1]
    found = []
    for value, count, is_minor in zip(values[is_code], counts[is_code], is_companion[is_code], strict=True):
        # A short code is often a true value, and so is one that only a single row has.
        widths = 0.5 if count > 1 and abs(value) > 900 and not is_minor else 3
        is_far = max(low - value, value - high) > widths * (high - low)
        is_only_negative = value < 0 <= low and count > 1 and not is_minor
        if (is_far or is_only_negative) and (count > 1 or not is_minor):
            found.append(float(value))
    return found if any(value in _PLACEHOLDERS or abs(value) > 100 for value in found) else []
