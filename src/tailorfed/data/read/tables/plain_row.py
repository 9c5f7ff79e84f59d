"""Encodes one row of plain Python values, many times faster than a table's reader and with the same result.

It gives up on whatever that reader would have to interpret, warn of or refuse, so those rules stand only there.
"""

from __future__ import annotations

import datetime
import math
import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from tailorfed.data import limits
from tailorfed.data.encode.table_encoder import (
    CategoryColumn,
    DateColumn,
    EncodedColumn,
    NumberColumn,
    Reading,
    TableEncoder,
    TextColumn,
    days_since_1970,
)
from tailorfed.data.names.spelling import category_key, name_key
from tailorfed.data.read.checks.surprises import is_far
from tailorfed.data.read.files.cells import MISSING
from tailorfed.data.read.parsing.numbers import marker_numbers
from tailorfed.data.read.table import NewRows
from tailorfed.errors import InputError

_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,17})?")
_ISO_DATE = re.compile(r"(?:19|20)[0-9]{2}-[0-9]{2}-[0-9]{2}(?:[T ][0-2][0-9]:[0-9]{2}(?::[0-9]{2})?)?")


class _NotPlain(Exception):
    pass


def as_frame(source: Any) -> Any:
    """Returns a dict of values or of columns, or a list of dicts, as a DataFrame. Anything else stays as it is."""
    if isinstance(source, list | tuple) and source and all(isinstance(row, Mapping) for row in source):
        return pd.DataFrame(list(map(dict, source)))
    if not isinstance(source, Mapping):
        return source
    if not any(map(pd.api.types.is_list_like, source.values())):
        return pd.DataFrame([dict(source)])
    try:
        return pd.DataFrame(dict(source))
    except ValueError as error:
        raise InputError(f"The dict is not a table: {error}. Give each column a value, or equally many.") from None


def read_plain_row(row: Mapping[Any, Any], encoder: TableEncoder, client_column: str | None) -> NewRows | None:
    """Returns the row's inputs, or None if it needs the table's reader."""
    reading = encoder.reading
    if not all(isinstance(name, str) and name == name.strip() for name in row):
        return None
    inputs: list[float] = []
    try:
        row = _as_the_team_has(row, reading)
        for column in encoder.columns:
            if column.name not in row:
                return None
            inputs += _encoded(column, row[column.name], reading)
        client = _client(row, client_column)
    except _NotPlain:
        return None
    return NewRows(np.array([inputs], np.float32), client)


def _as_the_team_has(row: Mapping[str, Any], reading: Reading) -> Mapping[str, Any]:
    renames = reading.mends.rename
    if not all((old in row) != (new in row) for old, new in renames.items()):
        raise _NotPlain
    return {renames.get(name, name): value for name, value in row.items()} | dict.fromkeys(reading.mends.absent)


def _client(row: Mapping[str, Any], column: str | None) -> np.ndarray | None:
    if column is None:
        return None
    if column not in row:
        if _key_of(column) in map(_key_of, row):
            raise _NotPlain
        return None
    name = _text(row[column])
    if not name.isascii() and not unicodedata.is_normalized("NFC", name):
        raise _NotPlain
    return np.array([name], dtype=object)


def _encoded(column: EncodedColumn, value: Any, reading: Reading) -> list[float]:
    markers = reading.missing + reading.missing_in.get(column.name, ())
    recode = reading.mends.recode.get(column.name)
    if isinstance(value, np.float32 | np.float16):  # markers are matched in the value's own precision
        if markers or recode or column.kind != "number":
            raise _NotPlain
        value = float(value)
    if recode:
        text = _text(value)
        value = recode.get(category_key(text), text) if text else None
    if (
        value is None
        or value is pd.NA
        or (isinstance(value, float) and math.isnan(value))
        or (isinstance(value, str) and value.strip(" ").lower() in MISSING)
    ):
        value = None
    elif markers and (isinstance(value, str) or column.kind != "number"):
        value = None if category_key(_text(value)) in map(category_key, markers) else value
    if column.kind == "number":
        return _of_number(column, _number(column.name, value, markers, reading))
    if column.name in reading.mends.scale:
        raise _NotPlain
    if column.kind == "category":
        return _of_category(column, value)
    return _of_date(column, value) if column.kind == "date" else _of_text(column, value)


def _text(value: Any) -> str:
    if isinstance(value, str):
        if not value.isprintable():
            raise _NotPlain
        return value.strip()
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, int | np.integer | float) and abs(value) < 2**53 and value == int(value):
        return str(int(value))
    if value is None:
        return ""
    raise _NotPlain


def _number(name: str, value: Any, markers: tuple[str, ...], reading: Reading) -> float | None:
    if value is None:
        return None
    if isinstance(value, str):
        if reading.decimal == "," or name in reading.units or not _DECIMAL.fullmatch(value):
            raise _NotPlain
    elif isinstance(value, bool) or not isinstance(value, int | float | np.integer) or not abs(value) < 2**53:
        raise _NotPlain
    number = float(value)
    if markers and number in _marker_numbers(markers):
        return None
    if name in reading.mends.scale:
        factor, offset = reading.mends.scale[name]
        number = number * factor + offset
        if abs(number) > limits.LARGEST_NUMBER or (markers and number in _marker_numbers(markers)):
            raise _NotPlain
    return number


def _of_number(column: NumberColumn, number: float | None) -> list[float]:
    if number is None:
        if not column.flag_missing:
            raise _NotPlain
        return [0.0] * len(column.scalings) + [1.0]
    is_usual = column.usual is not None and column.usual[0] <= number <= column.usual[1]
    if not is_usual and is_far(column, np.array([number]))[0]:
        raise _NotPlain
    inputs = []
    for scaling in column.scalings:
        bent = number if scaling.knee is None else float(np.arcsinh(number / scaling.knee))
        inputs.append(min(max((bent - scaling.center) / scaling.scale, -scaling.clip), scaling.clip))
    return inputs + [0.0] * column.flag_missing


def _of_category(column: CategoryColumn, value: Any) -> list[float]:
    inputs = [0.0] * (len(column.values) + column.flag_other + column.flag_missing)
    if value is None and column.flag_missing:
        inputs[-1] = 1.0
    elif value is not None and (key := category_key(_text(value))) in column.values:
        inputs[column.values.index(key)] = 1.0
    else:
        raise _NotPlain
    return inputs


def _of_date(column: DateColumn, value: Any) -> list[float]:
    if isinstance(value, datetime.date) and value is not pd.NaT:
        value = value.isoformat()
    is_plain = column.flag_missing if value is None else isinstance(value, str) and _ISO_DATE.fullmatch(value)
    if not is_plain:
        raise _NotPlain
    try:
        moment = pd.Series(np.array([value], "datetime64[us]"))
    except ValueError:
        raise _NotPlain from None
    if is_far(column, days_since_1970(moment))[0]:
        raise _NotPlain
    inputs = np.zeros((1, len(column.feature_names)))
    column.write(moment, inputs)
    return inputs[0].tolist()


def _of_text(column: TextColumn, value: Any) -> list[float]:
    inputs = np.zeros((1, column.buckets))
    column.write(pd.Series([_text(value)], dtype=object), inputs)
    return inputs[0].tolist()


_key_of = lru_cache(maxsize=4096)(name_key)


@lru_cache(maxsize=1024)
def _marker_numbers(markers: tuple[str, ...]) -> frozenset[float]:
    return frozenset(marker_numbers(markers).tolist())
