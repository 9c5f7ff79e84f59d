"""The target column of a table that comes after training."""

from __future__ import annotations

import numpy as np

from tailorfed.data.schema import Schema
from tailorfed.data.tables.encoding.encoder import Reading
from tailorfed.data.tables.files.raw import RawTable
from tailorfed.data.tables.parsing.columns import ColumnReader
from tailorfed.data.tables.parsing.spelling import shown
from tailorfed.data.tables.table import Remarks
from tailorfed.data.tables.target import Goal, compare, find_goal, possible_columns, target_kind
from tailorfed.errors import InputError


def read_labels(raw: RawTable, schema: Schema, reading: Reading, remarks: Remarks) -> np.ndarray:
    """For each row the class as it is written, or "" if it has none; for regression the number, or NaN."""
    names = possible_columns(schema.target)
    if not any(map(raw.find, names)):
        raise InputError(
            f"{raw.name} has no column {shown(names[-1])}, which holds the labels to learn from. Add it. "
            f"{raw.advice_on(names[-1])}"
        )
    goal = find_goal(raw, schema.target)
    reader = _reader(raw, goal, reading, remarks)
    absent = reader.absent(goal.column)
    cells = reader.cells(goal.column)
    if schema.task == "classification" and not goal.comparison:
        texts = cells.per_row(np.array(cells.texts.to_pylist(), dtype=object), "")
        return np.where(absent & ~np.isin(texts, schema.classes), "", texts)
    numbers = None
    if target_kind(reader, goal, None, "number") == "number":
        numbers = reader.read({goal.column: "number"})[goal.column]
        for row in np.flatnonzero(np.isnan(numbers) & ~absent)[:1]:
            raise InputError(f"{raw.where(row)}: the target {shown(goal.column)} is no finite number. Mend the cell.")
        if not goal.comparison:
            return numbers
    return np.where(absent, "", np.where(compare(reader, goal, numbers), "1", "0"))


def _reader(raw: RawTable, goal: Goal, reading: Reading, remarks: Remarks) -> ColumnReader:
    """A run does not remember what its target was written with, such as kg, so this file's own unit counts."""
    own = ColumnReader(raw, reading, Remarks())
    own.absent(goal.column)
    markers = {raw.find(name) or name: found for name, found in reading.missing_in.items()}
    return ColumnReader(
        raw, reading.model_copy(update={"units": own.units, "missing_in": markers}), remarks, predicting=True
    )
