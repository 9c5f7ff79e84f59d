"""Finds the columns that the options name: the target, the client, the split and the time."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tailorfed.data.names.spelling import find_name, fold, match_names
from tailorfed.data.options import DataOptions
from tailorfed.data.outcomes.checks import check_roles
from tailorfed.data.outcomes.columns import OUTCOME
from tailorfed.data.phrases import listed, shown
from tailorfed.data.read.files.cells import Cells, as_text
from tailorfed.data.read.files.raw import LINE, RawTable
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.table import ColumnKind, Kind
from tailorfed.data.read.tables.beside import RoleSpec, find_beside
from tailorfed.data.read.tables.target import TargetSpec, find_target
from tailorfed.data.split.shares import SPLIT_WORDS
from tailorfed.errors import InputError, did_you_mean


@dataclass(frozen=True)
class Roles:
    """The columns that the options name, spelled as in the table.

    Attributes:
        forced: The kinds that the user gave to columns.
        beside: Each of several outcomes, and the columns beside the target.
    """

    target_spec: TargetSpec
    client: str | None
    split: str | None
    time: str | None
    features: tuple[str, ...]
    forced: dict[str, Kind]
    beside: tuple[RoleSpec, ...] = ()

    @property
    def outcomes(self) -> list[RoleSpec]:
        return [named for named in self.beside if named.role == OUTCOME]

    @property
    def target_name(self) -> str:
        return ", ".join(named.spec.name for named in self.outcomes) or self.target_spec.name

    @property
    def target_columns(self) -> list[str]:
        return [self.target_spec.column, *(named.column for named in self.beside)]


def find_roles(raw: RawTable, options: DataOptions) -> Roles:
    """Returns the role of each column. Raises `InputError` if an option names none, or one has two roles."""
    if not len(raw):
        raise InputError(f"{raw.name} has a header but no rows. Export it again.")
    if options.target is None:
        raise InputError(f"Say which column to predict with --target. {raw.name} has {listed(raw.columns, most=30)}.")
    target_spec = find_target(raw, options.target)
    option_of = {target_spec.column: "--target"}

    def claim(name: str | None, option: str) -> str | None:
        column = None if name is None else raw.require(name, option)
        if column is not None and option_of.setdefault(column, option) != option:
            raise InputError(f"Column {shown(column)} is given to both {option_of[column]} and {option}. Choose one.")
        return column

    check_roles(options)
    beside = find_beside(raw, options)
    for named in beside:
        if named.spec.comparison or named.role == OUTCOME:  # one column may give several outcomes
            option_of.setdefault(named.column, f"--{named.role}")
        else:
            claim(named.column, f"--{named.role}")
    client = claim(options.client, "--client")
    split = claim(options.split_column, "--split-column")
    time = claim(options.named_time, "--time")
    dropped = {raw.require(name, "--drop") for name in options.drop}
    for spec in (target_spec, *(named.spec for named in beside if named.role == OUTCOME)):
        if spec.column in dropped and not spec.comparison:
            raise InputError(f"Column {shown(spec.column)} is given to both --target and --drop. Choose one.")
    features = tuple(name for name in raw.columns if name not in option_of and name not in dropped)
    if not features:
        raise InputError(f"{raw.name} has no column left to learn from. Add one, or --drop fewer.")
    return Roles(target_spec, client, split, time, features, _forced_kinds(raw, options), beside)


def _forced_kinds(raw: RawTable, options: DataOptions) -> dict[str, Kind]:
    forced: dict[str, Kind] = {}
    asked: tuple[tuple[str, Kind], ...] = (("categorical", "category"), ("numeric", "number"), ("text", "text"))
    for option, kind in asked:
        for name in getattr(options, option):
            if forced.setdefault(raw.require(name, f"--{option}"), kind) != kind:
                raise InputError(f"Give column {shown(name)} to only one of --categorical, --numeric and --text.")
    return forced


def options_for_member(raw: RawTable, options: DataOptions, remarks: Remarks) -> DataOptions:
    """Drops from a team's options the client column, and the dropped or typed columns, that a member's file lacks."""
    present: dict[str, object] = {"client": raw.find(options.client) if options.client else None}
    for option in ("drop", "categorical", "numeric", "text"):
        present[option] = tuple(filter(raw.find, getattr(options, option)))
    adapted = options.model_copy(update=present)
    features = find_roles(raw, adapted).features
    for name in options.drop:
        # A column that the member means to keep back must not go unnoticed.
        if not raw.find(name) and (close := difflib.get_close_matches(name, features, n=1, cutoff=0.8)):
            remarks.warnings.append(f"There is no column {shown(name)} to drop, and {shown(close[0])} is used.")
    return adapted


def with_agreed_columns(
    roles: Roles, agreed: Mapping[str, ColumnKind], remarks: Remarks
) -> tuple[Roles, dict[str, ColumnKind], dict[str, ColumnKind]]:
    """Keeps only the features that a team or a data dictionary has agreed on.

    Returns:
        The roles, the agreed kind of each feature, and the columns that were left out.
    """
    kinds = {column: agreed[name] for name, column in match_names(agreed, roles.features).items()}
    if not kinds:
        return roles, {}, {}
    spare: dict[str, ColumnKind] = {column: "empty" for column in roles.features if column not in kinds}
    if spare:
        remarks.notes.append(f"Left out {listed(spare)}, which the team does not use.")
    return replace(roles, features=tuple(column for column in roles.features if column in kinds)), kinds, spare


def check_roles_in_every_file(roles: Roles, headers: Mapping[str, list[str]]) -> None:
    """Refuses a folder in which a file lacks the column of the target, the split or the time."""
    for column in filter(None, (*roles.target_columns, roles.split, roles.time)):
        for file, names in headers.items():
            if column != LINE and not find_name(column, names):
                raise InputError(
                    f"{file} has no column {shown(column)}, which other files have. {did_you_mean(column, names)} "
                    f"Add it, or give its name there with --rename 'NAME={column}'."
                )


def time_kind(reader: ColumnReader, name: str) -> Kind:
    """Returns whether the time column holds numbers or dates."""
    kind = reader.infer_kind(name)
    if kind in ("number", "date"):
        return kind
    if reader.holds_only_words(name):
        raise InputError(f"--time needs dates or numbers, but column {shown(name)} holds words. Name another column.")
    return "number" if reader.cells(name).text_at(0).isdecimal() else "date"


def sortable(times: np.ndarray) -> np.ndarray:
    """Returns numbers as they are, and dates as seconds since 1970."""
    return (times - np.datetime64(0, "us")) / np.timedelta64(1, "s") if times.dtype.kind == "M" else times


def read_split(raw: RawTable, column: str) -> np.ndarray:
    """Returns 0, 1 or 2 for each row that is marked train, val or test."""
    cells = Cells.of(as_text(raw.columns[column], column, raw.name))
    marks = np.array([SPLIT_WORDS.get(fold(text), -1) for text in cells.texts.to_pylist()], dtype=np.int8)
    split = cells.per_row(marks, -1)
    if (split < 0).any():
        row = np.argmax(split < 0)
        raise InputError(
            f"{raw.where(row)}: the split column {shown(column)} has {shown(cells.text_at(row))}. "
            "Mark every row train, val or test."
        )
    return split
