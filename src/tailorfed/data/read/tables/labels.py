"""Reads the target column of a table that comes after training."""

from __future__ import annotations

import numpy as np

from tailorfed.data.encode.table_encoder import Reading
from tailorfed.data.phrases import shown
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.tables.target import TargetSpec, compare, find_target, possible_columns, target_kind
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError


def read_labels(raw: RawTable, schema: Schema, reading: Reading, remarks: Remarks) -> np.ndarray:
    """Returns each row's class as it is written, or "" if it has none. A numeric target gives numbers, or NaN."""
    names = possible_columns(schema.target)
    if not any(map(raw.find, names)):
        raise InputError(
            f"{raw.name} has no column {shown(names[-1])}, which holds the labels. Add it. {raw.advice_on(names[-1])}"
        )
    target_spec = find_target(raw, schema.target)
    reader = _reader(raw, target_spec, reading, remarks)
    absent = reader.absent(target_spec.column)
    cells = reader.cells(target_spec.column)
    if schema.classes and not target_spec.comparison:
        texts = cells.per_row(np.array(cells.texts.to_pylist(), dtype=object), "")
        return np.where(absent & ~np.isin(texts, schema.classes), "", texts)
    numbers = None
    if target_kind(reader, target_spec, None, "number") == "number":
        numbers = reader.read({target_spec.column: "number"})[target_spec.column]
        if len(infinite := np.flatnonzero(np.isnan(numbers) & ~absent)):
            row = infinite[0]
            raise InputError(
                f"{raw.where(row)}: the target {shown(target_spec.column)} is no finite number. Correct the cell."
            )
        if not target_spec.comparison:
            return numbers
    return np.where(absent, "", np.where(compare(reader, target_spec, numbers), "1", "0"))


def _reader(raw: RawTable, target_spec: TargetSpec, reading: Reading, remarks: Remarks) -> ColumnReader:
    """Returns a reader that accepts this file's unit, because a run does not remember its target's."""
    probe = ColumnReader(raw, reading, Remarks())
    probe.absent(target_spec.column)
    markers = {raw.find(name) or name: found for name, found in reading.missing_in.items()}
    return ColumnReader(
        raw, reading.model_copy(update={"units": probe.units, "missing_in": markers}), remarks, predicting=True
    )
