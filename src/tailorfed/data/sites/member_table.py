"""A member's table, read as it would be in a folder with the others' tables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tailorfed.data import limits
from tailorfed.data.encode.table_encoder import Reading, TableEncoder
from tailorfed.data.examples import Encoding
from tailorfed.data.names.spelling import match_names, name_key
from tailorfed.data.options import DataOptions
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.table import ColumnKind, Kind, Table
from tailorfed.data.read.table_reader import TableReader
from tailorfed.data.read.tables.target import (
    Target,
    TargetSpec,
    as_classes,
    check_class_count,
    check_finite,
    compare,
    infer_task,
    may_be_classes,
)
from tailorfed.data.schema import Schema
from tailorfed.data.site_checks.outline import Outline
from tailorfed.data.site_checks.profile import column_profile
from tailorfed.data.split.choice import DrawnSplit, split_member
from tailorfed.data.split.earlier.row_keys import PARSED, RowIdentity, table_cells
from tailorfed.data.survey.answers import ColumnAnswers
from tailorfed.data.survey.cohort import Policy
from tailorfed.data.survey.fit_encoder import check_encoded_size, fit_encoder
from tailorfed.data.survey.table_answers import TableAnswers
from tailorfed.data.table_features import TableFeatures, as_examples
from tailorfed.data.target_survey.labels import MemberTarget
from tailorfed.errors import InputError
from tailorfed.tasks import CLASSIFICATION, REGRESSION, Task, needs_numbers


class MemberTable:
    """The rows of the member `name` in a table. With an `outline`, only the team's columns are read."""

    def __init__(self, path: Path, name: str, options: DataOptions, outline: Outline | None, remarks: Remarks) -> None:
        reader = TableReader(path, options, remarks, member=name, agreed=agreed_columns(outline))
        self._use(reader, reader.table_to_split(self._read_target))
        reader.refuse_suspects(self._table)
        self._written = table_cells({name: cells.to_pandas() for name, cells in reader.sample.raw.columns.items()})

    def _read_target(
        self, columns: ColumnReader, target_spec: TargetSpec, task: Task | None, numbers: np.ndarray | None, _: Remarks
    ) -> Target:
        self.target, likely = _targets(columns, target_spec, numbers, task)
        return likely

    def _use(self, reader: TableReader, table: Table) -> None:
        self._table = table
        if reader.roles.outcomes:
            self.target = MemberTarget(table.target_name, "float", np.zeros(len(table.target)))
        self.target = replace(self.target, beside=table.beside)
        self.client_column = reader.member_column
        self.spare = reader.spare
        self.split = table.split
        self.time = table.time
        self.dated = table.dated
        inferred = [
            name for name in reader.roles.features if name in table.features and name not in reader.roles.forced
        ]
        self._blank = {name for name in inferred if table.features[name].isna().all()}

    @property
    def features(self) -> pd.DataFrame:
        return self._table.features

    def draw_split(self, name: str, options: DataOptions, seed: int) -> DrawnSplit:
        return split_member(as_examples("", self._table), name, options, seed)

    def identity(self) -> RowIdentity:
        table = self._table
        target = self.target.numbers if self.target.codes is None else self.target.labels
        parsed = {str(name): column for name, column in table.features.items()} | {"": pd.Series(target)}
        for column in self.target.beside:
            labels = column.numbers if column.codes is None else np.array([*column.classes, None])[column.codes]
            parsed[f"{column.role} {column.name}"] = pd.Series(labels)
        views = {"written": self._written, PARSED: table_cells(parsed)}
        return RowIdentity(views, table.person_keys if table.group_column else None)

    def profile_parts(self) -> dict[str, Any]:
        columns = tuple(column_profile(self._table, str(name)) for name in self.features)
        return {"form": "table", "columns": columns, "personal": self._table.not_inputs}

    def answers(self, train_rows: np.ndarray, policy: Policy) -> Callable[[str, Kind], ColumnAnswers]:
        return TableAnswers(self._table, np.sort(train_rows), np.zeros_like(train_rows), policy).column

    def suspicions(self, train_rows: np.ndarray) -> tuple[str, ...]:
        try:
            return fit_encoder(self._table, [train_rows]).warnings
        except InputError:  # too little to learn from alone, which is a reason to join
            return ()

    def encoding(self, schema: Schema) -> Encoding:
        assert isinstance(schema.inputs, TableEncoder)
        names = [column.name for column in schema.inputs.columns]
        encoder = schema.inputs.with_reading(in_teams_names(self._table.reading, names, list(map(str, self.features))))
        check_encoded_size(encoder, len(self._table.target))
        features = self._as_the_team_has(self.features, encoder)
        return Encoding(encoder, (encoder.width,), lambda rows: encoder.encode(features.iloc[rows]), table=features)

    def _as_the_team_has(self, features: pd.DataFrame, encoder: TableEncoder) -> pd.DataFrame:
        kinds = {column.name: column.kind for column in encoder.columns}
        found = match_names(kinds, map(str, features))

        def column(name: str) -> pd.Series:
            if name in found and found[name] not in self._blank:
                return features[found[name]]
            return pd.Series(None, features.index, "datetime64[us]" if kinds[name] == "date" else np.float64)

        return pd.DataFrame({name: column(name) for name in kinds})

    def content(self) -> Iterator[np.ndarray | str]:
        filled = self.features.drop(columns=list(self._blank), errors="ignore")
        ordered = filled[sorted(filled.columns, key=name_key)].rename(columns=name_key)
        return TableFeatures(replace(self._table, features=ordered)).content()


def in_teams_names(reading: Reading, names: Collection[str], columns: Collection[str]) -> Reading:
    """Returns the member's reading for a model with the columns `names`. Those that the member lacks stay empty."""
    found = match_names(names, columns)
    teams = {its: name for name, its in found.items()}

    def renamed(by_column: dict[str, Any]) -> dict[str, Any]:
        return {teams.get(name, name): value for name, value in by_column.items()}

    absent = tuple(name for name in names if name not in found)
    changes = {"recode": renamed(reading.mends.recode), "scale": renamed(reading.mends.scale), "absent": absent}
    habits = {"missing_in": renamed(reading.missing_in), "units": renamed(reading.units)}
    return reading.model_copy(update=habits | {"mends": reading.mends.model_copy(update=changes)})


def agreed_columns(outline: Outline | None) -> dict[str, ColumnKind]:
    """Returns the team's columns with their kinds, or none if the team has not agreed on any yet."""
    return dict(outline.columns) if outline else {}


def _targets(
    reader: ColumnReader, target_spec: TargetSpec, numbers: np.ndarray | None, task: Task | None
) -> tuple[MemberTarget, Target]:
    """Returns the target for either task, and the target as this member alone would take it, to look for leaks."""
    check_finite(reader.raw, target_spec, numbers)
    if target_spec.comparison:
        holds = compare(reader, target_spec, numbers).astype(np.int64)
        present, codes = np.unique(holds, return_inverse=True)
        member_target = MemberTarget(
            target_spec.name, "float", holds.astype(np.float64), tuple(map(str, present)), codes
        )
        return member_target, Target(CLASSIFICATION, holds)
    if numbers is not None:
        values, counts = np.unique(numbers, return_counts=True)
        if needs_numbers(task) or not (task or may_be_classes(target_spec.column, values)):
            return MemberTarget(target_spec.name, "float", numbers), Target(task or REGRESSION, numbers)
        task = task or infer_task(target_spec.column, values, counts)
    cells = reader.cells(target_spec.column)
    likely = as_classes(cells, cells.counts, numbers)
    if len(likely.classes) > limits.MOST_CLASSES:
        check_class_count(target_spec.name, len(likely.classes), len(reader.raw), are_numbers=numbers is not None)
    member_target = MemberTarget(
        target_spec.name, "text" if numbers is None else "float", numbers, cells.texts.to_pylist(), cells.codes
    )
    if task is not None and not task.has_classes and numbers is not None:
        return member_target, Target(task, numbers)
    return member_target, likely
