"""A table to train on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tailorfed.data.encode.table_encoder import Reading
from tailorfed.data.options import FIRST_EDITION, DataOptions
from tailorfed.data.phrases import counted, listed, shown
from tailorfed.data.read.checks.suspects import refuse_suspects
from tailorfed.data.read.files.raw import LINE, RawTable, Request, find_name
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.people.people_and_time import feature_kind, with_people_and_time
from tailorfed.data.read.tables.corrections import mended_as_asked, open_sites
from tailorfed.data.read.tables.roles import check_one_file_each, client_texts, merge_spellings, read_split
from tailorfed.data.read.tables.table import Kind, Remarks, Table
from tailorfed.data.read.tables.target import (
    Target,
    TargetSpec,
    find_target,
    make_target,
    possible_columns,
    target_kind,
)
from tailorfed.errors import InputError, did_you_mean
from tailorfed.tasks import Task, find_task


@dataclass(frozen=True)
class Roles:
    """The table's own names for the columns that the options speak of."""

    target_spec: TargetSpec
    client: str | None
    split: str | None
    time: str | None
    features: tuple[str, ...]
    forced: dict[str, Kind]


def read_table(source: Path | pd.DataFrame | Mapping[Any, pd.DataFrame], options: DataOptions) -> Table:
    """Read a file, a folder of tables (one per client), a DataFrame or `{name: DataFrame}`."""
    remarks = Remarks()
    is_checked = options.edition != FIRST_EDITION
    is_by_site = options.client is None or isinstance(source, Mapping)
    request = replace(request_of(options), may_lack=is_checked and is_by_site)
    raw, headers = open_sites(source, request, options, remarks)
    roles = find_roles(raw, options)
    _check_roles_in_every_file(roles, headers if request.may_lack else {})
    dictionary = None
    task = find_task(options.task)
    kind_of = partial(feature_kind, options=options)
    if options.dictionary:
        from tailorfed.data.sites.simulated_dictionary import SimulatedDictionary  # it builds on this package

        dictionary = SimulatedDictionary(roles, options, remarks)
        roles = dictionary.roles
        task = dictionary.task
        kind_of = partial(dictionary.kind_of)
    raw, reading = mended_as_asked(raw, given_reading(raw, roles, options), options)
    raw, clients = complete_rows(raw, roles, reading, remarks)

    reader = ColumnReader(raw, reading, remarks)
    kinds = {name: roles.forced.get(name) or kind_of(reader, name) for name in roles.features}
    values, numbers = read_values(reader, roles, kinds, task)
    target = make_target(reader, roles.target_spec, task, numbers, remarks)
    table = as_table(reader, roles, reading, values, target, clients, remarks)
    table = with_people_and_time(table, reader, roles, options, remarks)
    if dictionary:
        table = dictionary.applied(table)
    if is_checked and headers:
        from tailorfed.data.sites.folder_check import checked_sites  # it builds on this package

        table = checked_sites(table, raw, headers, options)
    if is_checked:
        refuse_suspects(table, options.accept, where=raw.where)
    return table


def _check_roles_in_every_file(roles: Roles, headers: dict[str, list[str]]) -> None:
    for column in filter(None, (roles.target_spec.column, roles.split, roles.time)):
        for file in (file for file, names in headers.items() if column != LINE and not find_name(column, names)):
            raise InputError(
                f"{file} has no column {shown(column)}, which other files have. {did_you_mean(column, headers[file])} "
                f"Add it, or give its name there with --rename 'NAME={column}'."
            )


def read_values(
    reader: ColumnReader, roles: Roles, kinds: dict[str, Kind], task: Task | None
) -> tuple[dict[str, Any], np.ndarray | None]:
    """Of the features, whose `kinds` are given, and the time; then the target's, if it holds numbers."""
    target = roles.target_spec.column
    kinds = with_target_and_time(reader, roles, kinds, task)
    values = reader.read(kinds)
    return values, values[target] if kinds[target] == "number" else None


def with_target_and_time(
    reader: ColumnReader, roles: Roles, kinds: dict[str, Kind], task: Task | None
) -> dict[str, Kind]:
    target = roles.target_spec.column
    kinds = kinds | {target: target_kind(reader, roles.target_spec, task, roles.forced.get(target))}
    return kinds if roles.time is None else kinds | {roles.time: time_kind(reader, roles.time)}


def as_table(
    reader: ColumnReader,
    roles: Roles,
    reading: Reading,
    values: dict[str, Any],
    target: Target,
    clients: np.ndarray | None,
    remarks: Remarks,
) -> Table:
    raw = reader.raw
    units = {
        name: unit for name in roles.features if values[name].dtype.kind == "f" and (unit := reader.units.get(name))
    }
    found = {"units": units, "decimal": reader.decimal.found, "date_order": reader.date_order.found}
    declared: dict[str, Kind] = dict.fromkeys(raw.categorical, "category")
    return Table(
        features=pd.DataFrame({name: values[name] for name in roles.features}),
        client=clients,
        client_column=roles.client,
        target_name=roles.target_spec.name,
        task=target.task,
        target=target.values,
        classes=target.classes,
        label_type=target.label_type,
        split=None if roles.split is None else read_split(raw, roles.split),
        time=None if roles.time is None else sortable(values[roles.time]),
        dated=roles.time is not None and values[roles.time].dtype.kind == "M",
        time_column=roles.time,
        notes=tuple(remarks.notes),
        warnings=tuple(remarks.warnings),
        reading=reading.model_copy(update=found),
        forced=declared | roles.forced,
    )


def request_of(options: DataOptions) -> Request:
    roles = (options.client, options.split_column, options.named_time, options.named_group)
    named = (*roles, *possible_columns(options.target or ""))
    return Request(
        wanted=tuple(name for name in named if name),
        layouts=(options.names,) if options.names else (),
        ignored=options.drop,
        sheet=options.sheet,
        delimiter=options.delimiter,
        encoding=options.encoding,
        wants_lines=options.time == LINE,
    )


def find_roles(raw: RawTable, options: DataOptions) -> Roles:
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

    client = claim(options.client, "--client")
    split = claim(options.split_column, "--split-column")
    time = claim(options.named_time, "--time")
    dropped = {raw.require(name, "--drop") for name in options.drop}
    if target_spec.column in dropped and not target_spec.comparison:
        raise InputError(f"Column {shown(target_spec.column)} is given to both --target and --drop. Choose one.")
    features = tuple(name for name in raw.columns if name not in option_of and name not in dropped)
    if not features:
        raise InputError(f"{raw.name} has no column left to learn from. Add one, or --drop fewer.")
    return Roles(target_spec, client, split, time, features, _forced_kinds(raw, options))


def _forced_kinds(raw: RawTable, options: DataOptions) -> dict[str, Kind]:
    forced: dict[str, Kind] = {}
    asked: tuple[tuple[str, Kind], ...] = (("categorical", "category"), ("numeric", "number"), ("text", "text"))
    for option, kind in asked:
        for name in getattr(options, option):
            if forced.setdefault(raw.require(name, f"--{option}"), kind) != kind:
                raise InputError(f"Give column {shown(name)} to only one of --categorical, --numeric and --text.")
    return forced


def given_reading(raw: RawTable, roles: Roles, options: DataOptions) -> Reading:
    everywhere: list[str] = []
    in_column: dict[str, tuple[str, ...]] = {}
    for marker in options.missing:
        cuts = [place for place, character in enumerate(marker) if character == "=" and marker[:place].strip("<>= ")]
        if not cuts:
            everywhere.append(marker)
            continue
        cut = next((place for place in cuts if raw.find(marker[:place])), cuts[0])
        column = raw.require(marker[:cut], "--missing")
        in_column[column] = (*in_column.get(column, ()), marker[cut + 1 :].strip())

    layouts: list[tuple[str, ...]] = []
    if options.names:
        names = tuple(raw.find(name) or name for name in options.names)
        unlabelled = tuple(name for name in names if name != roles.target_spec.column)
        needed = tuple(name for name in names if name in roles.features or name == roles.client)
        layouts = [names, unlabelled, needed, tuple(name for name in needed if name != roles.client)]
    return Reading(
        layouts=tuple(dict.fromkeys(layouts)),
        missing=tuple(everywhere),
        missing_in=in_column,
        sheet=options.sheet,
        delimiter=raw.origins[0].delimiter,
        encoding=options.encoding,
        decimal=options.decimal,
        date_order=options.date_order,
    )


def complete_rows(
    raw: RawTable, roles: Roles, reading: Reading, remarks: Remarks
) -> tuple[RawTable, np.ndarray | None]:
    """The rows that have a target, a client and a time, and their clients."""
    (raw,) = complete_pieces([raw], roles, reading, remarks)
    clients = client_texts(raw, roles.client)
    return raw, clients if clients is None or roles.client is None else merge_spellings(clients, remarks)


def complete_pieces(
    pieces: Iterable[RawTable], roles: Roles, reading: Reading, remarks: Remarks, like: ColumnReader | None = None
) -> Iterator[RawTable]:
    """Of each piece that has any, those rows."""
    needed = {"target": roles.target_spec.column, "client": roles.client, "time": roles.time}
    left = {role: 0 for role, column in needed.items() if column is not None}
    for raw in pieces:
        if roles.client is None:
            check_one_file_each(raw)
        reader = ColumnReader(raw, reading, Remarks(), like=like)
        keep = np.ones(len(raw), dtype=bool)
        for role in left:
            column = needed[role] or ""
            names = client_texts(raw, column) if role == "client" else None
            blanks = ["", *reading.missing_in.get(column, ())]
            lacking = reader.absent(column) if names is None else np.isin(names, blanks)
            if len(rows := np.flatnonzero(lacking & keep)):
                remarks.tally(role, len(rows), partial(_left_out, role, column, raw.where(rows[0])))
            keep &= ~lacking
            left[role] += int(keep.sum())
        if keep.any():
            yield raw.keep(keep)
    for role in (role for role, count in left.items() if not count):
        raise InputError(
            f"No row of {raw.name} is left: the {role} column {shown(needed[role])} has no values. Fill it."
        )
    if roles.client is not None and 2 * left["client"] < left["target"]:  # as where merged cells were saved as CSV
        raise InputError(
            f"Only {left['client']:,} of {counted(left['target'], 'row')} of {raw.name} name a client in "
            f"{shown(roles.client)}. Write it in every row, or delete the rows that have none."
        )


def _left_out(role: str, column: str, where: str, count: int) -> str:
    first = f"{'the first is ' * (count > 1)}{where}"
    return f"Left out {counted(count, 'row')} without a {role} in {shown(column)} ({first})."


def time_kind(reader: ColumnReader, name: str) -> Kind:
    kind = reader.infer_kind(name)
    if kind in ("number", "date"):
        return kind
    if reader.holds_only_words(name):
        raise InputError(f"--time needs dates or numbers, but column {shown(name)} holds words. Name another column.")
    return "number" if reader.cells(name).text_at(0).isdecimal() else "date"


def sortable(times: np.ndarray) -> np.ndarray:
    return (times - np.datetime64(0, "us")) / np.timedelta64(1, "s") if times.dtype.kind == "M" else times
