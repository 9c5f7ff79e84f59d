"""Whose the labelled rows of a new client are."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from tailorfed.data.owners import first_rows, number_in_order
from tailorfed.data.schema import Schema
from tailorfed.data.tables.columns import ColumnReader
from tailorfed.data.tables.encoder import TableEncoder
from tailorfed.data.tables.people_and_time import person_keys, readable_column
from tailorfed.data.tables.person_column import find_person_column
from tailorfed.data.tables.plain_column import PlainColumn
from tailorfed.data.tables.raw import Request
from tailorfed.data.tables.sources import open_source
from tailorfed.data.tables.table import Remarks
from tailorfed.data.tables.target import possible_columns


def people_in_table(
    source: Path | pd.DataFrame,
    schema: Schema,
    kept: np.ndarray,
    y: np.ndarray,
    copies: np.ndarray | None,
    group: str | None,
) -> np.ndarray | None:
    """A number for each of the `kept` rows, or None if no column names the person.

    `group` is the run's column for that. Where the table lacks it, one is looked for.
    """
    assert isinstance(schema.inputs, TableEncoder)
    reading, targets = schema.inputs.reading, possible_columns(schema.target)
    inputs = [column.name for column in schema.inputs.columns]
    request = Request(
        wanted=(*inputs, *targets, *filter(None, [schema.client_column, group])),
        layouts=reading.layouts,
        sheet=reading.sheet,
        delimiter=reading.delimiter,
        encoding=reading.encoding,
        predicting=True,
    )
    raw = open_source(source, request, Remarks()).keep(kept)
    reader, owners = ColumnReader(raw, reading, Remarks()), np.zeros(len(y), np.int64)
    name = raw.find(group) if group else None
    if name is None:
        roles = {raw.find(role) for role in (*targets, schema.client_column) if role}
        columns = [column for own in raw.columns if own not in roles and (column := readable_column(reader, own))]
        target = PlainColumn(schema.target, "number", y.astype(np.float64))
        distinct_rows = np.arange(len(y)) if copies is None else first_rows(copies)
        found = find_person_column(columns, target, owners, distinct_rows)
        name = found and found.name
    people = number_in_order(person_keys(reader, name, owners)) if name else None
    return people if people is not None and people.any() else None  # a client may be one person
