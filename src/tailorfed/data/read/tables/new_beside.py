"""Reads the target's further columns in rows that come after training."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tailorfed.data.encode.table_encoder import Reading
from tailorfed.data.outcomes.columns import OUTCOME, Beside, OutcomeColumn
from tailorfed.data.phrases import shown
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.tables.beside import RoleSpec, find_role, read_beside, read_role
from tailorfed.data.read.tables.predict import open_as_in_training
from tailorfed.data.read.tables.target import find_target, possible_columns
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError
from tailorfed.tasks.task import WEIGHT


def read_new_beside(source: Any, schema: Schema, reading: Reading) -> tuple[Beside, list[str]]:
    """Returns the columns, with notes. The table may lack the weight, and all but one of several outcomes."""
    wanted = [column for name in schema.target_names for column in possible_columns(name)]
    raw = open_as_in_training(source, reading, wanted, Remarks())
    markers: Mapping[str, tuple[str, ...]] = {
        raw.find(name) or name: found for name, found in reading.missing_in.items()
    }
    reading = reading.model_copy(update={"missing_in": markers})
    reader = ColumnReader(raw, reading, Remarks())
    columns = []
    notes = []
    for outcome in schema.outcomes:
        if _has(raw, outcome.target):
            specs = [RoleSpec(OUTCOME, find_target(raw, outcome.target))]
            columns.append(replace(read_beside(reader, specs, reading, outcome.task, {})[0], name=outcome.target))
        else:
            notes.append(f"{raw.name} has no column {shown(outcome.target)}, so that outcome is missing in every row.")
            columns.append(OutcomeColumn.blank(outcome.target, len(raw)))
    for role, summary in schema.beside.items():
        if _has(raw, summary.target):
            columns.append(read_role(reader, find_role(raw, role, summary.target)))
        elif role == WEIGHT:
            notes.append(f"{raw.name} has no column {shown(summary.target)}, so all its rows have the same weight.")
        else:
            name = possible_columns(summary.target)[-1]
            raise InputError(f"{raw.name} has no column {shown(name)}, which holds the {role}. {raw.advice_on(name)}")
    return tuple(columns), notes


def _has(raw: RawTable, name: str) -> bool:
    return any(map(raw.find, possible_columns(name)))
