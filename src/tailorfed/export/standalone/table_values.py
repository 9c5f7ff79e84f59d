"""A table's cells as a model's inputs: the steps that a graph cannot do."""

from __future__ import annotations

import functools
import math
import re
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tailorfed.data.encode.table_encoder import SECONDS_A_DAY
from tailorfed.data.read.checks.surprises import describe_surprises
from tailorfed.data.read.files.limits import LARGEST_NUMBER
from tailorfed.data.read.parsing.cells import MISSING, MISSING_NUMBERS
from tailorfed.data.read.parsing.columns import vast_values_warning
from tailorfed.data.read.parsing.conventions import assumed_mark_note
from tailorfed.data.read.parsing.dates import (
    _DATE_AND_CLOCK,
    _LIKE_THOSE_MOMENTS,
    _MOMENT_FORMATS,
    MOMENT_AS_NUMBER,
    NO_DATE,
    _by_format,
    _days,
    _from_number,
    _seconds,
)
from tailorfed.data.read.parsing.numbers import _INFINITE, _WITH_COMMA, _WITH_POINT, _undecorate, other_unit, unit_key
from tailorfed.data.read.parsing.spelling import category_key, shown, words
from tailorfed.errors import InputError
from tailorfed.export.standalone.table_file import TextTable

MISSING_CODE = -1
Pair = tuple[float, float]  # with a decimal point and comma, or day first and month first; NaN where a way fails


def table_values(table: TextTable, description: dict[str, Any]) -> dict[str, np.ndarray]:
    """By input name. Text is still text: `mark_words` widens it, a few rows at a time."""
    entries = description["inputs"]
    reading = description["reading"]
    texts = {entry["name"]: _present(table.columns[entry["column"]], entry) for entry in entries}
    values = {}
    for kind, usual in (
        ("number", _usual_mark(table.delimiter, reading["decimal"])),
        ("date", {"dmy": 0, "mdy": 1, None: None}[reading["date_order"]]),
    ):
        alike = [entry for entry in entries if entry["kind"] == kind]
        pairs = [_read_both_ways(table, entry, texts[entry["name"]]) for entry in alike]
        in_file = {way for both in pairs for way in _ways_shown(both)}
        for entry, both in zip(alike, pairs, strict=True):
            ways = _ways_shown(both) or (in_file if len(in_file) == 1 else {usual} if usual is not None else set())
            values[entry["name"]] = _settle(table, entry, both, ways)
            if conversion := reading["mends"]["scale"].get(entry["column"]):
                values[entry["name"]] = _without_markers(values[entry["name"]], entry) * conversion[0] + conversion[1]
    for entry in entries:
        if entry["kind"] == "category":
            values[entry["name"]] = _categories(texts[entry["name"]], entry)
        elif entry["kind"] == "text":
            values[entry["name"]] = np.array(texts[entry["name"]], dtype=object)
    return values


def table_remarks(table: TextTable, values: dict[str, np.ndarray], description: dict[str, Any]) -> list[str]:
    """What `tailorfed predict` says of these rows. `values` are those of `table_values`."""
    plain = {}
    vast = []
    for entry in description["inputs"]:
        name = entry["column"]
        own = values[entry["name"]]
        if entry["kind"] == "category":
            own = np.array(_present(table.columns[name], entry), dtype=object)
        elif entry["kind"] == "number":
            own = _without_markers(own, entry)
            if len(rows := np.flatnonzero(np.abs(own) > LARGEST_NUMBER)):
                vast.append(vast_values_warning(name, len(rows), f"{table.name}, {table.name_row(rows[0])}"))
                own[rows] = np.nan
        plain[name] = own
    surprises = describe_surprises(description["encoding"], plain, table.name_row)
    return [*table.remarks.notes, *table.remarks.warnings, *vast, *surprises]


def missing_numbers(entry: dict[str, Any]) -> list[float]:
    """The numbers that stand for no value in this input."""
    pairs = map(read_number, entry["missing"] if entry["kind"] == "number" else ())
    values = (comma if math.isnan(point) else point for point, comma in pairs)
    return [value for value in values if math.isfinite(value)]


def _without_markers(numbers: np.ndarray, entry: dict[str, Any]) -> np.ndarray:
    return np.where(np.isin(numbers, missing_numbers(entry)), np.nan, numbers)


def mark_words(texts: np.ndarray, buckets: int) -> np.ndarray:
    marks = np.zeros((len(texts), buckets), dtype=np.float32)
    for row, text in enumerate(texts):
        marks[row, [zlib.crc32(word.encode(errors="replace")) % buckets for word in words(text)]] = 1
    return marks


def read_number(text: str, unit: str = "") -> Pair:
    pair = _plain_number(text)
    if math.isnan(pair[0]) and math.isnan(pair[1]):
        plain, found = _undecorate(text)
        return _plain_number(plain if found in ("", unit_key(unit)) else "")
    return pair


def _plain_number(text: str) -> Pair:
    point = comma = math.nan
    if re.fullmatch(f"{_WITH_POINT}|{_INFINITE}", text):
        point = float(re.sub("[, ']", "", text))
    if re.fullmatch(f"{_WITH_COMMA}|{_INFINITE}", text):
        comma = float(re.sub("[. ']", "", text).replace(",", "."))
    return point, comma


def read_date(text: str) -> Pair:
    """In days since 1970."""
    if re.fullmatch(MOMENT_AS_NUMBER, text):
        day = _from_number(text) / SECONDS_A_DAY
        return day, day
    if re.fullmatch(_LIKE_THOSE_MOMENTS, text):
        day = _by_format(text, _MOMENT_FORMATS) / SECONDS_A_DAY
        return day, day
    parts = re.fullmatch(_DATE_AND_CLOCK, text)
    if not parts or re.fullmatch(NO_DATE, text):
        return math.nan, math.nan
    day_first, month_first = _days(parts["date"])
    clock = _seconds(parts["clock"] or "") / SECONDS_A_DAY
    return day_first + clock, month_first + clock


def _present(cells: list[str], entry: dict[str, Any]) -> list[str]:
    """With every spelling of a missing value made empty."""
    spellings = MISSING_NUMBERS if entry["kind"] in ("number", "date") else MISSING
    markers = set(map(category_key, entry["missing"]))
    absent = {text for text in set(cells) if text.lower() in spellings or (markers and category_key(text) in markers)}
    return ["" if text in absent else text for text in cells]


def _categories(texts: list[str], entry: dict[str, Any]) -> np.ndarray:
    keys = {text: category_key(text) for text in set(texts)}
    if entry["type"] == "string":
        return np.array([keys[text] for text in texts], dtype=object)
    codes = {value: code for code, value in enumerate(entry["values"])}
    return np.array([codes.get(keys[text], len(codes)) if text else MISSING_CODE for text in texts], dtype=np.int64)


def _usual_mark(delimiter: str | None, remembered: str | None) -> int | None:
    if remembered == ",":
        return None if delimiter == "," else 1
    return None if delimiter == ";" and remembered is None else 0


def _read_both_ways(table: TextTable, entry: dict[str, Any], texts: list[str]) -> np.ndarray:
    read: Callable[[str], Pair] = read_date
    if entry["kind"] == "number":
        read = functools.partial(read_number, unit=entry["unit"])
    known = {text: read(text) if text else (math.nan, math.nan) for text in set(texts)}
    both = np.array([known[text] for text in texts], dtype=np.float64)
    for row in np.flatnonzero(np.isnan(both).all(axis=1)).tolist():
        if texts[row]:
            problem = other_unit(texts[row], entry["unit"]) if entry["kind"] == "number" else ""
            raise _bad_cell(table, entry, row, problem or f"is not a {entry['kind']}. Correct it, or empty the cell.")
    return both


def _ways_shown(both: np.ndarray) -> set[int]:
    failed = np.isnan(both)
    return {way for way in (0, 1) if (failed[:, 1 - way] & ~failed[:, way]).any()}


def _settle(table: TextTable, entry: dict[str, Any], both: np.ndarray, ways: set[int]) -> np.ndarray:
    values = np.where(np.isnan(both[:, 0]), both[:, 1], both[:, 0])
    unclear = np.flatnonzero((both[:, 0] != both[:, 1]) & ~np.isnan(both).any(axis=1))
    if len(unclear):
        if len(ways) != 1:
            form = "like 2024-01-31" if entry["kind"] == "date" else "with a decimal point and no thousands separators"
            raise _bad_cell(table, entry, unclear[0], f"can be read in two ways. Write the column {form}.")
        values[unclear] = both[unclear, min(ways)]
        if entry["kind"] == "number" and not _ways_shown(both):
            name = entry["column"]
            row = unclear[0]
            table.remarks.notes += filter(None, [assumed_mark_note(name, table.columns[name][row], values[row])])
    return values


def _bad_cell(table: TextTable, entry: dict[str, Any], row: int, problem: str) -> InputError:
    text = table.columns[entry["column"]][row]
    column = entry["column"]
    return InputError(f"{table.name}, {table.name_row(row)}: {shown(text)} in column {shown(column)} {problem}")
