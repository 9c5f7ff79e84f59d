"""New rows, read and encoded as the training rows were."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tailorfed.data.encode.table_encoder import TableEncoder, days_since_1970
from tailorfed.data.phrases import listed
from tailorfed.data.read.checks.surprises import describe_surprises
from tailorfed.data.read.files import limits
from tailorfed.data.read.files.raw import RawTable, Request
from tailorfed.data.read.files.sources import open_source
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.tables.corrections import mend
from tailorfed.data.read.tables.labels import read_labels
from tailorfed.data.read.tables.roles import client_texts
from tailorfed.data.read.tables.table import NewRows, Remarks
from tailorfed.data.read.tables.target import possible_columns
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError, did_you_mean


def read_for_prediction(
    source: Path | pd.DataFrame, encoder: TableEncoder, client_column: str | None, labels_of: Schema | None = None
) -> NewRows:
    """One row of inputs for each row of `source`, in order. Columns that the encoder does not use are ignored,
    but for the target of `labels_of`."""
    remarks = Remarks()
    reading = encoder.reading
    names = tuple(column.name for column in encoder.columns)
    targets = possible_columns(labels_of.target) if labels_of else ()
    request = Request(
        wanted=(*names, *filter(None, [client_column]), *targets, *reading.mends.rename),
        layouts=reading.layouts,
        sheet=reading.sheet,
        delimiter=reading.delimiter,
        encoding=reading.encoding,
        predicting=True,
    )
    raw = mend(open_source(source, request, remarks), reading)
    features = _named_as_in_training(raw, names)
    if not len(raw):
        raise InputError(
            f"{raw.name} has a header but no rows. Add the rows to {'learn from' if labels_of else 'predict'}."
        )
    if len(raw) * encoder.width > limits.MOST_ENCODED_VALUES:
        raise InputError(
            f"{raw.name} has {len(raw):,} rows, and this model takes at most "
            f"{limits.MOST_ENCODED_VALUES // encoder.width:,} at a time. Divide the file."
        )
    reader = ColumnReader(features, reading, remarks, predicting=True)
    frame = pd.DataFrame(reader.read({column.name: column.kind for column in encoder.columns}))
    surprises = _surprises(encoder, frame, raw)
    clients = client_texts(raw, None if client_column is None else raw.find(client_column))
    labels = read_labels(raw, labels_of, reading, remarks) if labels_of else None
    return NewRows(encoder.encode(frame), clients, (*remarks.notes, *remarks.warnings, *surprises), labels)


def _named_as_in_training(raw: RawTable, names: tuple[str, ...]) -> RawTable:
    found = {name: raw.find(name) for name in names}
    if absent := [name for name, column in found.items() if column is None]:
        spare = [column for column in raw.columns if column not in found.values()]
        advice = did_you_mean(absent[0], spare)
        raise InputError(
            f"{raw.name} has no column {listed(absent)}, which the model was trained with. "
            f"{advice if advice.startswith('Did') else 'Add it to the header; its cells may be empty.'}"
        )
    return replace(raw, columns={name: raw.columns[column] for name, column in found.items() if column is not None})


def _surprises(encoder: TableEncoder, frame: pd.DataFrame, raw: RawTable) -> list[str]:
    def plain(column: pd.Series) -> np.ndarray:
        if column.dtype.kind == "M":
            return days_since_1970(column)
        return column.to_numpy() if column.dtype.kind == "f" else column.to_numpy(dtype=object, na_value="")

    def name_row(row: int) -> str:
        return raw.where(row) if raw.is_folder else f"{raw.origins[0].row_word} {raw.lines[row]}"

    columns = [column.model_dump() for column in encoder.columns]
    return describe_surprises(columns, {str(name): plain(column) for name, column in frame.items()}, name_row)
