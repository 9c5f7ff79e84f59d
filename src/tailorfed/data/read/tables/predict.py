"""Reads rows that come after training as the training rows were read. An export's predict.py is made from this."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tailorfed.data import limits
from tailorfed.data.encode.table_encoder import Reading, TableEncoder
from tailorfed.data.phrases import counted, listed, shown
from tailorfed.data.read.checks.surprises import describe_surprises
from tailorfed.data.read.files.raw import RawTable, Request
from tailorfed.data.read.files.sources import open_source
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.table import NewRows
from tailorfed.data.read.tables.clients import client_texts
from tailorfed.data.read.tables.corrections import with_stored_corrections
from tailorfed.data.read.tables.labels import read_labels
from tailorfed.data.read.tables.target import possible_columns
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError, did_you_mean


def read_for_prediction(
    source: Path | pd.DataFrame,
    encoder: TableEncoder,
    client_column: str | None,
    labels_of: Schema | None = None,
    exposure: str | None = None,
) -> NewRows:
    """Returns one row of model inputs for each row of `source`, in order.

    Args:
        source: A file, a folder or a DataFrame. Columns that the encoder does not use are ignored.
        encoder: The run's encoder, which also remembers how the training file was read.
        client_column: The column that names the client, which the source need not have.
        labels_of: A schema whose target is read too.
        exposure: The column by which predictions are multiplied.
    """
    remarks = Remarks()
    targets = [column for name in labels_of.target_names for column in possible_columns(name)] if labels_of else []
    wanted = (*(column.name for column in encoder.columns), client_column, exposure, *targets)
    raw = open_as_in_training(source, encoder.reading, wanted, remarks)
    if len(raw) * encoder.width > limits.MOST_ENCODED_VALUES:
        raise InputError(
            f"{raw.name} has {len(raw):,} rows, and this model takes at most "
            f"{limits.MOST_ENCODED_VALUES // encoder.width:,} at a time. Divide the file."
        )
    features = read_features(raw, encoder, remarks, purpose="learn from" if labels_of else "predict")
    clients = client_texts(raw, None if client_column is None else raw.find(client_column))
    labels = None
    if labels_of:  # several outcomes are read by themselves
        labels = np.zeros(len(raw)) if labels_of.outcomes else read_labels(raw, labels_of, encoder.reading, remarks)
    exposures = None if labels_of else read_exposures(raw, exposure, encoder.reading, remarks)
    return NewRows(encoder.encode(features), clients, (*remarks.notes, *remarks.warnings), labels, features, exposures)


def read_exposures(raw: RawTable, name: str | None, reading: Reading, remarks: Remarks) -> np.ndarray | None:
    """Returns each row's exposure, or NaN where it has none. Without the column, predictions are for one unit."""
    if name is None:
        return None
    column = raw.find(name)
    if column is None:
        remarks.warnings.append(f"There is no column {shown(name)}, so the predictions are for one unit of it.")
        return None
    exposures: np.ndarray = ColumnReader(raw, reading, remarks).read({column: "number"})[column]
    if len(negative := np.flatnonzero(exposures < 0)):
        raise InputError(f"{raw.where(negative[0])}: the exposure {shown(column)} is negative. Correct the cell.")
    if unknown := int(np.isnan(exposures).sum()):
        remarks.warnings.append(f"There is no prediction for {counted(unknown, 'row')} without {shown(column)}.")
    return exposures


def open_as_in_training(
    source: Path | pd.DataFrame,
    reading: Reading,
    wanted: Iterable[str | None],
    remarks: Remarks,
    *,
    nested: bool = False,
) -> RawTable:
    """Opens a source with the settings and corrections of the training file. `wanted` may hold None."""
    request = Request(
        wanted=tuple(filter(None, wanted)),
        layouts=reading.layouts,
        renames=reading.mends.rename,
        sheet=reading.sheet,
        delimiter=reading.delimiter,
        encoding=reading.encoding,
        predicting=True,
        nested=nested,
    )
    return with_stored_corrections(open_source(source, request, remarks).table, reading)


def read_features(raw: RawTable, encoder: TableEncoder, remarks: Remarks, purpose: str = "predict") -> pd.DataFrame:
    """Parses the encoder's columns, and warns of values that are unlike the training rows'."""
    kinds = {column.name: column.kind for column in encoder.columns}
    renamed = _named_as_in_training(raw, kinds)
    if not len(raw):
        raise InputError(f"{raw.name} has a header but no rows. Add the rows to {purpose}.")
    features = pd.DataFrame(ColumnReader(renamed, encoder.reading, remarks, predicting=True).read(kinds))

    def name_row(row: int) -> str:
        return raw.where(row) if raw.is_folder else f"{raw.origins[0].row_word} {raw.lines[row]}"

    remarks.warnings += describe_surprises(encoder, features, name_row)
    return features


def _named_as_in_training(raw: RawTable, names: Iterable[str]) -> RawTable:
    found = {name: raw.find(name) for name in names}
    if absent := [name for name, column in found.items() if column is None]:
        spare = [column for column in raw.columns if column not in found.values()]
        advice = did_you_mean(absent[0], spare)
        if not advice.startswith("Did"):
            advice = "Add it to the header; its cells may be empty."
        raise InputError(f"{raw.name} has no column {listed(absent)}, which the model was trained with. {advice}")
    return replace(raw, columns={name: raw.columns[column] for name, column in found.items() if column is not None})
