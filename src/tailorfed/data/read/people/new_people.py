"""Finds the people and the times in the labelled rows of a new client."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from tailorfed.data.encode.table_encoder import TableEncoder
from tailorfed.data.owners import first_rows, number_in_order
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.parsing.numeric_dates import dates_in_parts, dates_in_periods
from tailorfed.data.read.parsing.plain_column import PlainColumn
from tailorfed.data.read.people.people_and_time import person_keys, readable_column
from tailorfed.data.read.people.person_column import find_person_column
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.tables.predict import open_as_in_training
from tailorfed.data.read.tables.target import possible_columns
from tailorfed.data.schema import Schema


class NewClientTable:
    """The `kept` rows of a table. `group` and `time` are the run's columns, if it had any."""

    def __init__(
        self, source: Path | pd.DataFrame, schema: Schema, kept: np.ndarray, group: str | None, time: str | None
    ) -> None:
        assert isinstance(schema.inputs, TableEncoder)
        reading = schema.inputs.reading
        self._roles = [column for name in schema.target_names for column in possible_columns(name)]
        self._roles += filter(None, [schema.client_column])
        inputs = [column.name for column in schema.inputs.columns]
        wanted = (*inputs, *self._roles, group, time)
        self._raw = open_as_in_training(source, reading, wanted, Remarks()).keep(kept)
        self._reader = ColumnReader(self._raw, reading, Remarks())
        self._group = group
        self._time = time

    def people(self, y: np.ndarray, copies: np.ndarray | None) -> np.ndarray | None:
        """Returns a number for each row's person. If the table lacks the run's column, one is looked for."""
        owners = np.zeros(len(y), np.int64)
        name = self._raw.find(self._group) if self._group else None
        if name is None:
            target = PlainColumn("target", "number", y.reshape(len(y), -1)[:, 0].astype(np.float64))
            distinct_rows = np.arange(len(y)) if copies is None else first_rows(copies)
            found = find_person_column(self._columns, target, owners, distinct_rows)
            name = found.name if found else None
        people = number_in_order(person_keys(self._reader, name, owners)) if name else None
        return people if people is not None and people.any() else None  # a client may be one person

    def times(self) -> np.ndarray | None:
        """Returns each row's time, or None if the table lacks the column. Rows without one count as the earliest."""
        if self._time is None:
            return None
        name = self._raw.find(self._time) or self._time
        for column in (*self._columns, *dates_in_periods(self._columns), *dates_in_parts(self._columns)):
            if column.name == name and column.kind != "category" and len(column.distinct):
                return np.nan_to_num(column.numbers, nan=column.distinct[0] - 1)
        return None

    @cached_property
    def _columns(self) -> list[PlainColumn]:
        roles = set(map(self._raw.find, self._roles))
        columns = (readable_column(self._reader, name) for name in self._raw.columns if name not in roles)
        return [column for column in columns if column is not None]
