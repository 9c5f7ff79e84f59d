"""A member's table, read as it would be in a folder with the others'."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tailorfed.data.examples import Encoding
from tailorfed.data.options import DataOptions
from tailorfed.data.owners import Owners, factorize
from tailorfed.data.schema import Schema, Task
from tailorfed.data.sites.columns import match_names, to_send
from tailorfed.data.sites.holding import own_rows
from tailorfed.data.sites.labels import OwnTarget
from tailorfed.data.sites.outline import HOLDS, ColumnKind, Outline, find_columns
from tailorfed.data.sites.profile import Blank
from tailorfed.data.table_features import TableFeatures
from tailorfed.data.tables import TableEncoder, fit_encoder, limits, read
from tailorfed.data.tables.cells import MISSING_NUMBERS
from tailorfed.data.tables.columns import ColumnReader
from tailorfed.data.tables.encoder import Reading
from tailorfed.data.tables.fit import check_encoded_size
from tailorfed.data.tables.raw import RawTable
from tailorfed.data.tables.roles import client_texts
from tailorfed.data.tables.sources import open_source
from tailorfed.data.tables.spelling import listed, name_key, shown
from tailorfed.data.tables.summary import FEW_CATEGORIES, summarize
from tailorfed.data.tables.table import Kind, Remarks
from tailorfed.data.tables.target import (
    Goal,
    Target,
    as_classes,
    check_class_count,
    check_finite,
    compare,
    infer_task,
    may_be_classes,
)
from tailorfed.errors import InputError


class OwnTable:
    def __init__(self, path: Path, name: str, options: DataOptions, outline: Outline | None, remarks: Remarks) -> None:
        raw = open_source(path, read.request_of(options), remarks)
        roles = own_roles(raw, options)
        self.client_column = None
        if (clients := client_texts(raw, roles.client)) is not None:
            mine, bear_name = own_rows(Owners(*factorize(clients)), name, raw.name, remarks)
            raw, self.client_column = raw.keep(mine), roles.client if bear_name else None
        roles, theirs = with_teams_columns(roles, outline, raw.name, remarks)
        reading = read.given_reading(raw, roles, options)
        raw, _ = read.complete_rows(raw, replace(roles, client=None), reading, remarks)

        reader = ColumnReader(raw, reading, remarks)
        kinds = {column: roles.forced.get(column) or kind_beside(theirs, reader, column) for column in roles.features}
        values, numbers = read.read_values(reader, roles, kinds, options.task)
        self._hold(reader, roles, reading, values, numbers, options.task, remarks)
        refuse_measurements(reader, roles, kinds, theirs)

    def _hold(
        self,
        reader: ColumnReader,
        roles: read.Roles,
        reading: Reading,
        values: dict[str, Any],
        numbers: np.ndarray | None,
        task: Task | None,
        remarks: Remarks,
    ) -> None:
        self.target, likely = _read_target(reader, roles.goal, numbers, task)
        self._table = read.as_table(reader, roles, reading, values, likely, None, remarks)
        self.split, self.time, self.dated = self._table.split, self._table.time, self._table.dated
        features = self._table.features
        self._blank = {name for name in roles.features if name not in roles.forced and features[name].isna().all()}

    def profile_parts(self, train_rows: np.ndarray) -> dict[str, Any]:
        columns = summarize(self._table, [train_rows]).columns
        sent = tuple(Blank(name=own.name) if own.name in self._blank else to_send(own) for own in columns)
        return {"form": "table", "columns": sent}

    def suspicions(self, train_rows: np.ndarray) -> tuple[str, ...]:
        try:
            return fit_encoder(self._table, [train_rows]).warnings
        except InputError:  # too little to learn from alone, which is a reason to join
            return ()

    def encoding(self, schema: Schema) -> Encoding:
        assert isinstance(schema.inputs, TableEncoder)
        table = self._table
        found = match_names([column.name for column in schema.inputs.columns], map(str, table.features))

        def renamed(of_own: dict[str, Any]) -> dict[str, Any]:
            teams = {own: name for name, own in found.items()}
            return {teams.get(own, own): value for own, value in of_own.items()}

        habits = {"missing_in": renamed(table.reading.missing_in), "units": renamed(table.reading.units)}
        encoder = schema.inputs.model_copy(update={"reading": table.reading.model_copy(update=habits)})
        check_encoded_size(encoder, len(table.target))
        features = self._as_the_team_has(table.features, encoder)
        return Encoding(encoder, (encoder.width,), lambda rows: encoder.encode(features.iloc[rows]))

    def _as_the_team_has(self, features: pd.DataFrame, encoder: TableEncoder) -> pd.DataFrame:
        kinds = {column.name: column.kind for column in encoder.columns}
        found = match_names(kinds, map(str, features))

        def column(name: str) -> pd.Series:
            if name in found and found[name] not in self._blank:
                return features[found[name]]
            return pd.Series(None, features.index, "datetime64[us]" if kinds[name] == "date" else np.float64)

        return pd.DataFrame({name: column(name) for name in kinds})

    def content(self) -> Iterator[np.ndarray | str]:
        filled = self._table.features.drop(columns=list(self._blank))
        ordered = filled[sorted(filled.columns, key=name_key)].rename(columns=name_key)
        return TableFeatures(replace(self._table, features=ordered)).content()


def own_roles(raw: RawTable, options: DataOptions) -> read.Roles:
    """The task's client column, and those that it drops, need not be in the member's file."""
    present = {"client": options.client and raw.find(options.client), "drop": tuple(filter(raw.find, options.drop))}
    return read.find_roles(raw, options.model_copy(update=present))


def with_teams_columns(
    roles: read.Roles, outline: Outline | None, origin: str, remarks: Remarks
) -> tuple[read.Roles, dict[str, ColumnKind]]:
    """And the kinds that the team has for them."""
    if outline is None:
        return roles, {}
    theirs = find_columns(roles.features, outline, origin)
    if extra := [column for column in roles.features if column not in theirs]:
        remarks.notes.append(f"Left out {listed(extra)}, which the team does not have.")
    return replace(roles, features=tuple(column for column in roles.features if column in theirs)), theirs


def kind_beside(of_team: dict[str, ColumnKind], reader: ColumnReader, name: str) -> Kind:
    """The kind that the column would have beside the team's."""
    theirs = of_team.get(name, "empty")
    if theirs == "category" or theirs == "text":
        return "category"
    own = reader.infer_kind(name)
    if theirs in ("empty", own):
        return own
    cells = reader.cells(name).without_spellings(MISSING_NUMBERS)
    if len(cells.texts):
        texts = cells.texts.to_pylist()
        odd = next((at for at, text in enumerate(texts) if any(map(str.isalpha, text))), 0)
        raise InputError(
            f"{reader.raw.where(np.argmax(cells.codes == odd))}: column {shown(name)} holds {HOLDS[own]}, such as "
            f"{shown(texts[odd])}, but the team's holds {HOLDS[theirs]}. Write it as the others do, add --missing for "
            "what means no value, or have the task name it with --categorical."
        )
    return "date" if theirs == "date" else "number"


def refuse_measurements(
    reader: ColumnReader, roles: read.Roles, kinds: dict[str, Kind], theirs: dict[str, ColumnKind]
) -> None:
    for column, kind in theirs.items():
        if kind == "category" and kinds[column] == "category" and column not in roles.forced:
            _refuse_measurements(reader, column)


def _refuse_measurements(reader: ColumnReader, name: str) -> None:
    """Grades and codes merely look like numbers. Many different fractions are numbers."""
    texts = reader.cells(name).texts.to_pylist()
    if len(texts) <= FEW_CATEGORIES or reader.infer_kind(name) != "number":
        return
    if fractions := [text for text in texts if any(mark in text.rstrip("0")[:-1] for mark in ".,")]:
        raise InputError(
            f"Column {shown(name)} of {reader.raw.name} holds numbers, such as {shown(fractions[0])}, but the team's "
            "holds words. Write it as the others do, or have the task name it with --categorical or --drop."
        )


def _read_target(
    reader: ColumnReader, goal: Goal, numbers: np.ndarray | None, task: Task | None
) -> tuple[OwnTarget, Target]:
    """The target for either task, and as this member alone would take it, to look for leaks."""
    check_finite(reader.raw, goal, numbers)
    if goal.comparison:
        holds = compare(reader, goal, numbers).astype(np.int64)
        present, codes = np.unique(holds, return_inverse=True)
        own = OwnTarget(goal.name, "float", holds.astype(np.float64), tuple(map(str, present)), codes)
        return own, Target("classification", holds)
    if numbers is not None:
        values, counts = np.unique(numbers, return_counts=True)
        if task == "regression" or not (task or may_be_classes(goal.column, values)):
            return OwnTarget(goal.name, "float", numbers), Target("regression", numbers)
        task = task or infer_task(goal.column, values, counts)
    cells = reader.cells(goal.column)
    likely = as_classes(cells, cells.counts, numbers)
    if len(likely.classes) > limits.MOST_CLASSES:
        check_class_count(goal.name, len(likely.classes), len(reader.raw), are_numbers=numbers is not None)
    own = OwnTarget(goal.name, "text" if numbers is None else "float", numbers, cells.texts.to_pylist(), cells.codes)
    return own, Target("regression", numbers) if task == "regression" and numbers is not None else likely
