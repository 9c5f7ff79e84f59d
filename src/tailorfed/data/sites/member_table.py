"""A member's table, read as it would be in a folder with the others'."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tailorfed.data.encode.fit import check_encoded_size
from tailorfed.data.encode.table_encoder import Reading
from tailorfed.data.encode.table_features import TableFeatures, as_examples
from tailorfed.data.examples import Encoding
from tailorfed.data.options import FIRST_EDITION, DataOptions
from tailorfed.data.owners import Owners, factorize
from tailorfed.data.read.checks.suspects import refuse_suspects
from tailorfed.data.read.files import limits
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.parsing.cells import MISSING_NUMBERS
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.parsing.spelling import listed, name_key, shown
from tailorfed.data.read.people.people_and_time import feature_kind, with_people_and_time
from tailorfed.data.read.tables import TableEncoder, fit_encoder
from tailorfed.data.read.tables import reader as read
from tailorfed.data.read.tables.corrections import mended_as_asked, open_renamed
from tailorfed.data.read.tables.roles import client_texts
from tailorfed.data.read.tables.table import Kind, Remarks, Table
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
from tailorfed.data.sites.labels import MemberTarget
from tailorfed.data.sites.member_data import member_rows
from tailorfed.data.sites.outline import Outline, match_names
from tailorfed.data.sites.profile import ColumnKind, column_profile
from tailorfed.data.split.choice import DrawnSplit, split_member
from tailorfed.data.survey.answers import ColumnAnswers
from tailorfed.data.survey.cohort import Policy
from tailorfed.data.survey.table_answers import TableAnswers
from tailorfed.errors import InputError
from tailorfed.tasks import CLASSIFICATION, REGRESSION, Task, find_task, needs_numbers


class MemberTable:
    _table: Table

    def __init__(self, path: Path, name: str, options: DataOptions, outline: Outline | None, remarks: Remarks) -> None:
        raw = open_renamed(path, read.request_of(options), options, remarks)
        roles = own_roles(raw, options)
        _warn_of_misspelled_drops(raw, roles, options, remarks)
        self.client_column = None
        if (clients := client_texts(raw, roles.client)) is not None:
            mine, bear_name = member_rows(Owners(*factorize(clients)), name, raw.name, remarks)
            raw = raw.keep(mine)
            self.client_column = roles.client if bear_name else None
        roles, theirs, self.spare = with_teams_columns(roles, outline, remarks)
        raw, reading = mended_as_asked(raw, read.given_reading(raw, roles, options), options)
        raw, _ = read.complete_rows(raw, replace(roles, client=None), reading, remarks)

        reader = ColumnReader(raw, reading, remarks)
        kinds = {
            column: roles.forced.get(column) or kind_beside(theirs, options, reader, column)
            for column in roles.features
        }
        values, numbers = read.read_values(reader, roles, kinds, find_task(options.task))
        self._hold(reader, roles, reading, values, numbers, find_task(options.task), remarks)
        self._table = with_people_and_time(self._table, reader, roles, options, remarks)
        self.time = self._table.time
        self.dated = self._table.dated
        self._refuse_suspects(raw, options)

    def _refuse_suspects(self, raw: RawTable, options: DataOptions) -> None:
        if options.edition != FIRST_EDITION:
            refuse_suspects(self._table, options.accept, where=raw.where)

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
        self.target, likely = _read_target(reader, roles.target_spec, numbers, task)
        self._table = read.as_table(reader, roles, reading, values, likely, None, remarks)
        self.split = self._table.split
        self.time = self._table.time
        self.dated = self._table.dated
        self._blank = {name for name in roles.features if name not in roles.forced and self.features[name].isna().all()}

    @property
    def features(self) -> pd.DataFrame:
        return self._table.features

    def draw_split(self, name: str, options: DataOptions, seed: int) -> DrawnSplit:
        return split_member(as_examples("", self._table), name, options, seed)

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
        filled = self.features.drop(columns=list(self._blank), errors="ignore")
        ordered = filled[sorted(filled.columns, key=name_key)].rename(columns=name_key)
        return TableFeatures(replace(self._table, features=ordered)).content()


def in_teams_names(reading: Reading, names: Collection[str], own: Collection[str]) -> Reading:
    """The member's way of reading, for a model with the columns `names`. Those that it lacks stay empty."""
    found = match_names(names, own)
    teams = {its: name for name, its in found.items()}

    def renamed(by_own_name: dict[str, Any]) -> dict[str, Any]:
        return {teams.get(name, name): value for name, value in by_own_name.items()}

    absent = tuple(name for name in names if name not in found)
    mends = {"recode": renamed(reading.mends.recode), "scale": renamed(reading.mends.scale), "absent": absent}
    habits = {"missing_in": renamed(reading.missing_in), "units": renamed(reading.units)}
    return reading.model_copy(update=habits | {"mends": reading.mends.model_copy(update=mends)})


def own_roles(raw: RawTable, options: DataOptions) -> read.Roles:
    """The task's client column, and those that it drops or gives a type, need not be in the member's file."""
    lists = {
        name: tuple(filter(raw.find, getattr(options, name))) for name in ("drop", "categorical", "numeric", "text")
    }
    present = {"client": options.client and raw.find(options.client), **lists}
    return read.find_roles(raw, options.model_copy(update=present))


def _warn_of_misspelled_drops(raw: RawTable, roles: read.Roles, options: DataOptions, remarks: Remarks) -> None:
    """A column that the member means to keep back must not go unnoticed."""
    for name in options.drop:
        if not raw.find(name) and (close := difflib.get_close_matches(name, roles.features, n=1, cutoff=0.8)):
            remarks.warnings.append(f"There is no column {shown(name)} to drop, and {shown(close[0])} is used.")


def with_teams_columns(
    roles: read.Roles, outline: Outline | None, remarks: Remarks
) -> tuple[read.Roles, dict[str, ColumnKind], dict[str, ColumnKind]]:
    """And the kinds that the team has for them, and the other columns, which are not read."""
    kinds = dict(outline.columns) if outline else {}
    theirs = {own: kinds[name] for name, own in match_names(kinds, roles.features).items()}
    if not theirs:
        return roles, {}, {}
    spare: dict[str, ColumnKind] = {column: "empty" for column in roles.features if column not in theirs}
    if spare:
        remarks.notes.append(f"Left out {listed(spare)}, which the team does not use.")
    return replace(roles, features=tuple(column for column in roles.features if column in theirs)), theirs, spare


def kind_beside(of_team: dict[str, ColumnKind], options: DataOptions, reader: ColumnReader, name: str) -> Kind:
    """The kind that the column would have beside the team's. One that cannot have the team's keeps its own."""
    theirs = of_team.get(name, "empty")
    own = feature_kind(reader, name, options)
    if theirs == "category" or theirs == "text":
        return "category"
    if theirs == "empty" or theirs == own:
        return own
    return own if len(reader.cells(name).without_spellings(MISSING_NUMBERS).texts) else theirs


def _read_target(
    reader: ColumnReader, target_spec: TargetSpec, numbers: np.ndarray | None, task: Task | None
) -> tuple[MemberTarget, Target]:
    """The target for either task, and as this member alone would take it, to look for leaks."""
    check_finite(reader.raw, target_spec, numbers)
    if target_spec.comparison:
        holds = compare(reader, target_spec, numbers).astype(np.int64)
        present, codes = np.unique(holds, return_inverse=True)
        own = MemberTarget(target_spec.name, "float", holds.astype(np.float64), tuple(map(str, present)), codes)
        return own, Target(CLASSIFICATION, holds)
    if numbers is not None:
        values, counts = np.unique(numbers, return_counts=True)
        if needs_numbers(task) or not (task or may_be_classes(target_spec.column, values)):
            return MemberTarget(target_spec.name, "float", numbers), Target(task or REGRESSION, numbers)
        task = task or infer_task(target_spec.column, values, counts)
    cells = reader.cells(target_spec.column)
    likely = as_classes(cells, cells.counts, numbers)
    if len(likely.classes) > limits.MOST_CLASSES:
        check_class_count(target_spec.name, len(likely.classes), len(reader.raw), are_numbers=numbers is not None)
    own = MemberTarget(
        target_spec.name, "text" if numbers is None else "float", numbers, cells.texts.to_pylist(), cells.codes
    )
    if task is not None and not task.has_classes and numbers is not None:
        return own, Target(task, numbers)
    return own, likely
